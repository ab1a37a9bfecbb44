//! Gives columns their roles: by `--column`, else by the format, else by their names.

use fed_keystrokes::KeyCodeSet;

use crate::generic::headerless;
use crate::generic::user_columns::list_possible_user_columns;
use crate::generic::values::{are_directions, is_clock, is_press_only, is_rounded_column};
use crate::normalize::normalize_word;
use crate::options::{ReadOptions, Role, get_flag_value};
use crate::parsed_file::{Format, ParseError};
use crate::records::key_cell::KeyCell;
use crate::records::record::{Declaration, RecordKind};
use crate::table::column_name::ColumnName;
use crate::table::header::Header;
use crate::table::schema::{KeySource, Schema};

/// In order of preference, each with the roles of its two values.
const SHAPES: [(RecordKind, Role, Role); 6] = [
    (RecordKind::DownUp, Role::Down, Role::Up),
    (RecordKind::Events, Role::Time, Role::Direction),
    (RecordKind::DownHold, Role::Down, Role::Hold),
    (RecordKind::Flights, Role::Flight, Role::Hold),
    (RecordKind::Digraphs, Role::NextFlight, Role::Hold),
    (RecordKind::Gaps, Role::Gap, Role::Hold),
];

pub(crate) struct RoleMapper<'a> {
    header: &'a Header<'a>,
    options: &'a ReadOptions,
    /// The roles that are not left to the names. `None` is `ROLE=none`, or no such column.
    assigned: Vec<(Role, Option<usize>)>,
}

impl<'a> RoleMapper<'a> {
    /// `declared` are the format's columns, which `--column` overrides.
    pub fn new(header: &'a Header, declared: &[(Role, usize)], options: &'a ReadOptions) -> Self {
        let find_column = |column: &str| {
            let index = column
                .parse::<usize>()
                .ok()
                .and_then(|number| number.checked_sub(1));
            let is_named =
                |cell: &String| !header.is_data && normalize_word(cell) == normalize_word(column);
            index
                .filter(|&index| index < header.cells.len())
                .or_else(|| header.cells.iter().position(is_named))
        };
        let flags = options.columns.iter();
        let mut assigned: Vec<_> = flags
            .map(|(role, column)| (*role, find_column(column)))
            .collect();
        for &(role, index) in declared {
            if !assigned.iter().any(|a| a.0 == role || a.1 == Some(index)) {
                assigned.push((role, Some(index)));
            }
        }
        Self {
            header,
            options,
            assigned,
        }
    }

    /// `None` if the columns are not those of keystrokes.
    pub fn build_schema(&self) -> Result<Option<Schema>, ParseError> {
        if self.list_candidates(Role::Key).is_empty() {
            return Ok(None);
        }
        let Some((kind, value_columns)) = self.select_shape()? else {
            return Ok(None);
        };
        let (names, index) = (&self.header.names, self.select_column(Role::Key)?);
        let is_fallback = |name: &ColumnName| {
            name.get_rank(Role::Key).is_some() && !name.is_key_code() && name.word != "scancode"
        };
        let keys = KeySource::Column {
            index,
            fallback_index: (0..names.len()).find(|&i| i != index && is_fallback(&names[i])),
            parse_key: KeyCell::parse,
        };
        let format = match kind {
            RecordKind::DownUp | RecordKind::DownHold => Format::PressLog,
            RecordKind::Events | RecordKind::Presses => Format::EventLog,
            _ => Format::Intervals,
        };
        let mut declaration = Declaration::new(format, kind, None);
        declaration.units = value_columns.map(|column| names[column].unit);
        declaration.is_code_column = names[index].is_key_code();
        declaration.key_codes = (names[index].word == "scancode").then_some(KeyCodeSet::ScanCode);
        self.add_labels(declaration, keys, value_columns).map(Some)
    }

    /// Completes a schema with its user and session columns.
    pub fn add_labels(
        &self,
        declaration: Declaration,
        keys: KeySource,
        value_columns: [usize; 2],
    ) -> Result<Schema, ParseError> {
        for ((role, column), (_, index)) in self.options.columns.iter().zip(&self.assigned) {
            if index.is_none() && column != "none" {
                let flag =
                    fed_shell::quote_flag("--column", format!("{}={column}", get_flag_value(role)));
                return Err(ParseError::Unusable(format!(
                    "{flag} names no column of this file"
                )));
            }
        }
        let has_user = !self.list_candidates(Role::User).is_empty();
        let mut schema = Schema {
            declaration,
            keys,
            value_columns,
            user_column: has_user
                .then(|| self.select_column(Role::User))
                .transpose()?,
            session_columns: self.list_candidates(Role::Session),
            unassigned_user_columns: Vec::new(),
        };
        if !has_user && !self.is_assigned(Role::User) {
            schema.unassigned_user_columns = list_possible_user_columns(self.header, &schema);
        }
        Ok(schema)
    }

    fn select_shape(&self) -> Result<Option<(RecordKind, [usize; 2])>, ParseError> {
        let mut shapes = SHAPES;
        shapes.sort_by_key(|&(_, a, b)| {
            [a, b]
                .map(|role| u8::from(!self.is_assigned(role)))
                .iter()
                .sum::<u8>()
        });
        let has_role = |role| !self.list_candidates(role).is_empty();
        if let Some(&(kind, first, second)) = shapes.iter().find(|s| has_role(s.1) && has_role(s.2))
        {
            let columns = [self.select_column(first)?, self.select_column(second)?];
            if kind.has_clock() {
                self.check_rounding(columns[0])?;
            }
            return Ok(Some((kind, columns)));
        }
        for (column, name) in self.header.names.iter().enumerate() {
            if [Role::Down, Role::Time]
                .iter()
                .any(|&role| name.get_rank(role).is_some())
            {
                self.check_rounding(column)?;
            }
        }
        if has_role(Role::Hold) {
            return self.reject_ambiguous_times().map(|()| None);
        }
        let Some(role) = [Role::Down, Role::Time]
            .into_iter()
            .find(|&role| has_role(role))
        else {
            return Ok(None);
        };
        let (key_column, column) = (self.select_column(Role::Key)?, self.select_column(role)?);
        let mut releases = self
            .assigned
            .iter()
            .filter(|a| matches!(a.0, Role::Up | Role::Direction));
        let is_match = match releases.next() {
            Some((_, index)) => index.is_none(),
            None => is_press_only(self.header, key_column, column),
        };
        Ok(is_match.then_some((RecordKind::Presses, [column; 2])))
    }

    fn check_rounding(&self, column: usize) -> Result<(), ParseError> {
        let problem = "a spreadsheet has rounded its times to a few digits, as in 1.7E+12; export \
                       the original data again, with that column as text or as a whole number";
        match is_rounded_column(self.header, column) {
            true => Err(ParseError::Unusable(problem.into())),
            false => Ok(()),
        }
    }

    /// Fails for a table of holds whose other times could be read in two ways.
    fn reject_ambiguous_times(&self) -> Result<(), ParseError> {
        let names = &self.header.names;
        if let Some(column) = names.iter().position(ColumnName::is_ambiguous_flight) {
            let (word, number) = (&names[column].word, column + 1);
            return Err(ParseError::Fatal(format!(
                "{word:?} can be measured in two ways; add --column flight={number} if from the \
                 previous press, or --column gap={number} if from the previous release"
            )));
        }
        match self.list_candidates(Role::Time).first() {
            Some(column) => Err(ParseError::Fatal(format!(
                "the time could be of the press or of the release; if of the press, add --column down={}",
                column + 1
            ))),
            None => Ok(()),
        }
    }

    fn is_assigned(&self, role: Role) -> bool {
        self.assigned.iter().any(|assignment| assignment.0 == role)
    }

    /// The best-named columns for `role`, among those whose first values suit it.
    fn list_candidates(&self, role: Role) -> Vec<usize> {
        if self.is_assigned(role) {
            let assigned = self.assigned.iter().filter(|a| a.0 == role);
            return assigned.filter_map(|assignment| assignment.1).collect();
        }
        let names = self.header.names.iter().enumerate();
        let ranked = names.filter_map(|(column, name)| Some((name.get_rank(role)?, column)));
        let is_free = |column| self.assigned.iter().all(|a| a.1 != Some(column));
        let mut ranked: Vec<_> = ranked.filter(|&(_, column)| is_free(column)).collect();
        // `pressed` can be a time or a direction, `type` can be anything, and any can be empty.
        let needs_values = ranked.len() > 1 || matches!(role, Role::Down | Role::Up | Role::User);
        ranked.retain(|&(_, column)| !needs_values || self.suits_role(column, role));
        let best_rank = ranked.iter().map(|(rank, _)| *rank).min();
        ranked.retain(|(rank, _)| Some(*rank) == best_rank);
        ranked.into_iter().map(|(_, column)| column).collect()
    }

    fn suits_role(&self, column: usize, role: Role) -> bool {
        let mut cells = self
            .header
            .sample_column(column)
            .filter(|cell| !cell.is_empty());
        self.header.get_sample().is_empty()
            || match role {
                Role::Time | Role::Down | Role::Up => is_clock(self.header, column),
                Role::Direction => are_directions(cells),
                _ => cells.next().is_some(),
            }
    }

    fn select_column(&self, role: Role) -> Result<usize, ParseError> {
        let candidates = self.list_candidates(role);
        if let [column] = candidates[..] {
            return Ok(column);
        }
        let (role, names) = (get_flag_value(&role), &self.header.names);
        let format_flag = |&c: &usize| format!("--column {role}={} for {:?}", c + 1, names[c].word);
        let flags: Vec<_> = candidates.iter().take(5).map(format_flag).collect();
        let flags = flags.join(" or ");
        Err(ParseError::Fatal(format!(
            "several columns could hold the {role}; add {flags}"
        )))
    }
}

/// The schema of a table in no published format.
pub(crate) fn infer_schema(
    header: &Header,
    options: &ReadOptions,
) -> Result<Option<Schema>, ParseError> {
    // With a fourth column, which could be a user, the roles are only suggested.
    let is_inferred = header.is_data && header.cells.len() == 3;
    let roles = is_inferred
        .then(|| headerless::infer_roles(header))
        .flatten();
    RoleMapper::new(header, &roles.unwrap_or_default(), options).build_schema()
}
