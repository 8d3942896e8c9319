//! What a method answers.

use plimsoll::Evaluation;
use serde::Serialize;

/// JSON, and the byte strings that go with it.
pub(crate) struct Answer {
    pub(crate) json: String,
    pub(crate) blobs: Vec<Vec<u8>>,
}

impl Answer {
    pub(crate) fn of(value: impl Serialize) -> Answer {
        let json = serde_json::to_string(&value).expect("each answer has only text as its keys");
        Answer { json, blobs: Vec::new() }
    }

    pub(crate) fn bytes(bytes: Vec<u8>) -> Answer {
        Answer::of(()).with([bytes])
    }

    pub(crate) fn evaluation(evaluation: Evaluation) -> Answer {
        #[derive(Serialize)]
        struct Written<'a> {
            result: &'a plimsoll::ExecutionResult,
            value: &'a Option<String>,
            traceback: &'a Option<String>,
            displays: &'a [plimsoll::RichOutput],
            fresh: bool,
            state_kept: bool,
        }
        let Evaluation {
            ref result,
            ref value,
            ref traceback,
            ref displays,
            pictures,
            fresh,
            state_kept,
            ..
        } = evaluation;
        Answer::of(Written { result, value, traceback, displays, fresh, state_kept }).with(pictures)
    }

    pub(crate) fn with(mut self, blobs: impl IntoIterator<Item = Vec<u8>>) -> Answer {
        self.blobs.extend(blobs);
        self
    }
}
