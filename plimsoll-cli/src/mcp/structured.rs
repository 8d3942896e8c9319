//! Decides whether a reply has `structuredContent`.

use clap::ValueEnum;

/// Given both, these clients show the model only `structuredContent`, so it would see no picture.
const CLIENTS_THAT_DROP_CONTENT: [&str; 2] = ["claude-code", "codex-mcp-client"];

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum StructuredContent {
    Auto,
    Always,
    UnlessPictures,
    Never,
}

impl StructuredContent {
    pub(super) fn is_sent(self, client_name: &str, has_pictures: bool) -> bool {
        // A proxy such as mcp-remote adds its own name after a space.
        let client = client_name.split(' ').next().unwrap_or_default();
        match self {
            Self::Auto => !(has_pictures && CLIENTS_THAT_DROP_CONTENT.contains(&client)),
            Self::Always => true,
            Self::UnlessPictures => !has_pictures,
            Self::Never => false,
        }
    }
}
