//! Bit fields in one wide little-endian integer, and arithmetic on that integer.
//!
//! Fields are wide enough never to overflow into each other, so uploads and masks are added
//! 64 bits at a time without being unpacked.

const LIMB_LEN: usize = 8;

/// The buffer size for `bits`. A padding limb lets any field be read with one 64-bit access.
pub(crate) fn compute_byte_len(bits: usize) -> usize {
    (bits.div_ceil(64) + 1) * LIMB_LEN
}

/// The field of `width` bits that starts at bit `start`.
#[inline]
pub(crate) fn read_field(bytes: &[u8], start: usize, width: usize) -> u64 {
    let limb = bytes[start / 8..]
        .first_chunk()
        .expect("the buffer ends with a padding limb");
    (u64::from_le_bytes(*limb) >> (start % 8)) & ((1 << width) - 1)
}

/// Appends fields to an integer of a known size.
pub(crate) struct BitPacker {
    bytes: Vec<u8>,
    bits: usize,
}

impl BitPacker {
    pub fn new(bytes: usize) -> Self {
        Self {
            bytes: vec![0; bytes],
            bits: 0,
        }
    }

    pub fn push_fields(&mut self, fields: &[u32], width: usize) {
        let bytes = self.bytes.as_mut_slice();
        let (mut byte_index, mut filled) = (self.bits / 8, self.bits % 8);
        let mut pending = u64::from(bytes[byte_index]);
        for &field in fields {
            pending |= u64::from(field) << filled;
            filled += width;
            bytes[byte_index..byte_index + LIMB_LEN].copy_from_slice(&pending.to_le_bytes());
            byte_index += filled / 8;
            pending >>= filled & !7;
            filled %= 8;
        }
        self.bits += fields.len() * width;
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

/// Adds `term` to `total`, and returns the carry into the next chunk.
pub(crate) fn add_limbs(total: &mut [u8], term: &[u8], carry: bool) -> bool {
    combine_limbs(total, term, carry, u64::carrying_add)
}

/// Subtracts `term` from `total`, and returns the borrow from the next chunk.
pub(crate) fn subtract_limbs(total: &mut [u8], term: &[u8], borrow: bool) -> bool {
    combine_limbs(total, term, borrow, u64::borrowing_sub)
}

fn combine_limbs(
    total: &mut [u8],
    term: &[u8],
    mut carry: bool,
    operation: impl Fn(u64, u64, bool) -> (u64, bool),
) -> bool {
    let mut step = |limb: &mut [u8; LIMB_LEN], term: &[u8; LIMB_LEN]| {
        let result;
        (result, carry) = operation(u64::from_le_bytes(*limb), u64::from_le_bytes(*term), carry);
        *limb = result.to_le_bytes();
    };
    // In an unrolled block the carry stays in the carry flag.
    const UNROLL_LEN: usize = 16;
    let (blocks, rest) = total
        .as_chunks_mut::<LIMB_LEN>()
        .0
        .as_chunks_mut::<UNROLL_LEN>();
    let (term_blocks, term_rest) = term.as_chunks::<LIMB_LEN>().0.as_chunks::<UNROLL_LEN>();
    for (block, terms) in blocks.iter_mut().zip(term_blocks) {
        (0..UNROLL_LEN).for_each(|index| step(&mut block[index], &terms[index]));
    }
    for (limb, term) in rest.iter_mut().zip(term_rest) {
        step(limb, term);
    }
    carry
}
