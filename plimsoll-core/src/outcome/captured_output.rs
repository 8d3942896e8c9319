/// What was kept of one stream.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct CapturedOutput {
    pub(crate) bytes: Vec<u8>,
    pub(crate) truncated: bool,
}

impl std::fmt::Debug for CapturedOutput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let cut = if self.truncated { " (truncated)" } else { "" };
        write!(f, "{:?}{cut}", String::from_utf8_lossy(&self.bytes))
    }
}
