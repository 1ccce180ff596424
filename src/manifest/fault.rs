use std::fmt;

/// Reading stops after so many.
pub const MAX_FAULTS: usize = 1000;

/// Something wrong in a user's file, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Fault {
    pub file: String,
    pub line: Option<u32>,
    /// Empty for a fault of the whole file or document.
    pub field: String,
    pub cause: String,
}

impl Fault {
    pub fn in_file(file: impl ToString, line: Option<u32>, cause: impl ToString) -> Self {
        Self { file: file.to_string(), line, field: String::new(), cause: cause.to_string() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let line = self.line.map_or_default(|line| format!(":{line}"));
        let field = if self.field.is_empty() { String::new() } else { format!("{}: ", self.field) };
        // Keys and values come from the file, and must not steer the terminal.
        format!("{}{line}: {field}{}", self.file, self.cause).chars().try_for_each(|c| match c.is_control() {
            true => write!(f, "{}", c.escape_default()),
            false => write!(f, "{c}"),
        })
    }
}

/// One or more faults, shown one to a line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Faults(pub Vec<Fault>);

impl From<Fault> for Faults {
    fn from(fault: Fault) -> Self {
        Self(vec![fault])
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 50;
        if let [only] = &self.0[..] {
            return only.fmt(f);
        }
        write!(f, "{}{} problems", if self.0.len() >= MAX_FAULTS { "at least " } else { "" }, self.0.len())?;
        self.0.iter().take(SHOWN).try_for_each(|fault| write!(f, "\n{fault}"))?;
        if self.0.len() > SHOWN { write!(f, "\nand {} more", self.0.len() - SHOWN) } else { Ok(()) }
    }
}
