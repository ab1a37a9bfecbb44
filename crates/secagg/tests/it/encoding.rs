use fed_secagg::{ClippingBounds, Encoding, Error, SumAccumulator, UnmaskedSum};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

pub const BOUNDS: ClippingBounds = ClippingBounds {
    clip_norm: 100.0,
    max_change: 0.125,
    max_examples: 256,
};

fn sum_uploads(encoding: &Encoding, uploads: &[Vec<u8>]) -> Result<UnmaskedSum, Error> {
    let mut sum = SumAccumulator::new(encoding);
    uploads
        .iter()
        .try_for_each(|upload| sum.add_upload(upload))?;
    sum.decode_sum()
}

#[test]
fn weighted_mean_is_independent_of_upload_order() {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let len = 30_001;
    let encoding = Encoding::with_example_weights(len, 10, BOUNDS, &[50.0]).unwrap();
    let (mut uploads, mut expected, mut examples) = (Vec::new(), vec![0.0; len], 0);
    for client in 0..10 {
        let values: Vec<f32> = (0..len).map(|_| rng.random_range(-0.05..0.05)).collect();
        let count = 40 * client + 3;
        uploads.push(
            encoding
                .encode_upload(&values, count, &[2.5], client as u64)
                .unwrap(),
        );
        examples += count.min(256);
        for (total, value) in expected.iter_mut().zip(values) {
            *total += f64::from(value) * count.min(256) as f64;
        }
    }
    let unmasked = sum_uploads(&encoding, &uploads).unwrap();
    assert_eq!(
        (unmasked.get_client_count(), unmasked.get_clipped_count()),
        (10, 0)
    );
    assert_eq!(
        (unmasked.get_example_count(), unmasked.get_metrics()),
        (examples as u64, &[25.0][..])
    );
    for (mean, total) in unmasked.iter_means().zip(expected) {
        assert!((mean - total / examples as f64).abs() < 1e-5);
    }
    uploads.reverse();
    assert!(
        sum_uploads(&encoding, &uploads)
            .unwrap()
            .iter_means()
            .eq(unmasked.iter_means())
    );
}

#[test]
fn rounding_is_unbiased_seeded_and_keeps_zero() {
    let len = 100_000;
    let encoding = Encoding::with_example_weights(len, 1, BOUNDS, &[]).unwrap();
    let encode =
        |value: f64, seed| encoding.encode_upload(&vec![value as f32; len], 256, &[], seed);
    let small = -0.3 * BOUNDS.max_change / 16383.0;
    let unmasked = sum_uploads(&encoding, &[encode(small, 1).unwrap()]).unwrap();
    assert!((unmasked.iter_means().sum::<f64>() / len as f64 / small - 1.0).abs() < 0.02);
    assert_eq!(encode(small, 1).unwrap(), encode(small, 1).unwrap());
    assert_ne!(encode(small, 1).unwrap(), encode(small, 2).unwrap());
    let zeros = sum_uploads(&encoding, &[encode(0.0, 1).unwrap()]).unwrap();
    assert!(zeros.iter_means().all(|mean| mean == 0.0));
}

#[test]
fn values_beyond_max_change_decode_to_its_limits() {
    let values = [-1.0, 1.0].repeat(500);
    let encoding = Encoding::with_example_weights(values.len(), 1, BOUNDS, &[]).unwrap();
    let upload = encoding.encode_upload(&values, 256, &[], 1).unwrap();
    let unmasked = sum_uploads(&encoding, &[upload]).unwrap();
    for (mean, value) in unmasked.iter_means().zip(values) {
        let expected = f64::from(value) * BOUNDS.max_change;
        assert!((mean - expected).abs() < 1e-9, "{mean} for {expected}");
    }
}

#[test]
fn extreme_values_of_a_whole_cohort_never_overflow() {
    for cohort in [1, 2, 16, 17, 1024, 1025] {
        let update = Encoding::with_example_weights(3, cohort, BOUNDS, &[7.0]).unwrap();
        let upload = update
            .encode_upload(&[9.0, -9.0, 9.0], 999, &[8.0], 0)
            .unwrap();
        let unmasked = sum_uploads(&update, &vec![upload; cohort]).unwrap();
        assert_eq!(unmasked.get_clipped_count(), cohort);
        assert_eq!(unmasked.get_metrics(), [7.0 * cohort as f64]);
        for (mean, limit) in unmasked.iter_means().zip([0.125, -0.125, 0.125]) {
            assert!((mean - limit).abs() < 1e-12);
        }

        let statistics = Encoding::with_equal_weights(2, cohort, 1.0, &[]).unwrap();
        let upload = statistics.encode_upload(&[1.0, 0.0], 1, &[], 0).unwrap();
        let sums: Vec<_> = sum_uploads(&statistics, &vec![upload; cohort])
            .unwrap()
            .iter_sums()
            .collect();
        assert!((sums[0] - cohort as f64).abs() < 1e-9 && sums[1] == 0.0);
    }
}

#[test]
fn large_update_is_clipped_and_non_finite_update_is_rejected() {
    let encoding = Encoding::with_equal_weights(2, 1, 1.0, &[1.0]).unwrap();
    let upload = encoding
        .encode_upload(&[30.0, -40.0], 1, &[0.0], 0)
        .unwrap();
    let sums: Vec<_> = sum_uploads(&encoding, &[upload])
        .unwrap()
        .iter_sums()
        .collect();
    assert!((sums[0] - 0.6).abs() < 1e-6 && (sums[1] + 0.8).abs() < 1e-6);
    for (value, total) in [(f32::NAN, 0.0), (f32::INFINITY, 0.0), (0.0, f64::NAN)] {
        let error = encoding.encode_upload(&[0.0, value], 1, &[total], 0);
        assert!(matches!(error, Err(Error::NotFinite)));
    }
}

#[test]
fn uploads_beyond_the_bounds_fail_the_range_check() {
    let build_encoding = |clip_norm, max_examples, total| {
        let bounds = ClippingBounds {
            clip_norm,
            max_change: 1.0,
            max_examples,
        };
        Encoding::with_example_weights(100, 3, bounds, &[total]).unwrap()
    };
    let encoding = build_encoding(1.0, 10, 5.0);
    let honest = encoding.encode_upload(&[0.1; 100], 10, &[5.0], 0).unwrap();
    encoding.check_upload(&honest).unwrap();
    let mut overflowing = honest.clone();
    overflowing[40..60].fill(0xff);
    let invalid_uploads = [
        (
            build_encoding(9.0, 10, 5.0).encode_upload(&[0.9; 100], 10, &[5.0], 0),
            "the norm",
        ),
        (
            build_encoding(1.0, 99, 5.0).encode_upload(&[0.0; 100], 99, &[5.0], 0),
            "the count of examples",
        ),
        (
            build_encoding(1.0, 10, 7.0).encode_upload(&[0.0; 100], 10, &[7.0], 0),
            "a metric",
        ),
        (Ok(vec![0; honest.len()]), "the count of clients"),
    ];
    for (invalid_upload, expected_field) in invalid_uploads {
        let invalid_upload = invalid_upload.unwrap();
        assert!(
            matches!(encoding.check_upload(&invalid_upload), Err(Error::OutOfRange(what)) if what == expected_field)
        );
        let sum = sum_uploads(&encoding, &[honest.clone(), invalid_upload, honest.clone()]);
        assert!(matches!(sum, Err(Error::OutOfRange(what)) if what == expected_field));
    }
    assert!(matches!(
        encoding.check_upload(&overflowing),
        Err(Error::OutOfRange("a value"))
    ));
}

#[test]
fn truncated_upload_is_rejected() {
    let encoding = Encoding::with_example_weights(100_000, 3, BOUNDS, &[]).unwrap();
    let upload = encoding.encode_upload(&[0.0; 100_000], 1, &[], 0).unwrap();
    let mut sum = SumAccumulator::new(&encoding);
    assert!(sum.add_upload(&upload[8..]).is_err());
    assert!(sum.decode_sum().is_err());
}
