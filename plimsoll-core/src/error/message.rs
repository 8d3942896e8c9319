//! The text of an error, which remembers where it names a setting.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::setting::Setting;

/// Joins strings, settings and other messages into one [`Message`].
#[doc(hidden)]
#[macro_export]
macro_rules! message {
    ($($part:expr),* $(,)?) => { $crate::__Message::default()$(.then($part))* };
}

/// Text that each front can show with its own words for the settings in it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Message {
    text: String,
    #[serde(skip)]
    mentions: Vec<(Range<usize>, Setting)>,
}

impl Message {
    /// Appends a string, a setting or another message.
    #[must_use]
    pub fn then(mut self, part: impl Into<Message>) -> Message {
        let (part, offset) = (part.into(), self.text.len());
        self.text += &part.text;
        for (place, setting) in part.mentions {
            self.mentions.push((place.start + offset..place.end + offset, setting));
        }
        self
    }

    pub(crate) fn worded(&self, name: impl Fn(Setting) -> String) -> String {
        let (mut worded, mut done) = (String::new(), 0);
        for (place, setting) in &self.mentions {
            worded += &self.text[done..place.start];
            worded += &name(*setting);
            done = place.end;
        }
        worded + &self.text[done..]
    }
}

impl From<String> for Message {
    fn from(text: String) -> Message {
        Message { text, mentions: Vec::new() }
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Message {
        text.to_owned().into()
    }
}

impl From<Setting> for Message {
    fn from(setting: Setting) -> Message {
        let text = setting.to_string();
        Message { mentions: vec![(0..text.len(), setting)], text }
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}
