//! The keys for limits, which policies and exams share.

use plimsoll_core::internal::Bounds;
use plimsoll_core::internal::units::{Size, Time};

use crate::document::{Table, Value};

#[derive(Clone, Debug, Default)]
pub(crate) struct StatedLimits {
    pub(crate) bounds: Bounds,
    pub(crate) memory: Option<u64>,
    pub(crate) disk: Option<u64>,
    /// For people.
    pub(crate) terms: Vec<String>,
}

macro_rules! limit {
    ($own:ident, $table:ident, $key:literal, $read:path, $show:expr, |$bounds:ident, $stated:ident| $set:expr) => {{
        let set = |$bounds: &mut Bounds, $stated| $set;
        let stated = $table.get($key, |value| {
            let stated = $read(value)?;
            let mut alone = Bounds::default();
            set(&mut alone, stated);
            alone.validate().map(|()| stated).map_err(|error| error.to_string())
        });
        $own.terms.extend(stated.map(|stated| format!("{} {}", $key, $show(stated))));
        stated.inspect(|stated| set(&mut $own.bounds, *stated))
    }};
}

impl StatedLimits {
    /// `bounds`, with what the table states.
    pub(crate) fn read(table: &mut Table<'_>, bounds: Bounds) -> StatedLimits {
        let mut own = StatedLimits { bounds, ..StatedLimits::default() };
        limit!(own, table, "timeout", Value::time, Time, |b, n| b.timeout = Some(n));
        limit!(own, table, "cpu_time", Value::time, Time, |b, n| b.change(|s| s.cpu_time(n)));
        limit!(own, table, "cpus", Value::number, f64::from, |b, n| b.change(|s| s.cpus(n)));
        own.memory =
            limit!(own, table, "memory", Value::size, Size, |b, n| b.change(|s| s.memory(n)));
        limit!(own, table, "tasks", Value::count, u32::from, |b, n| b.change(|s| s.tasks(n)));
        own.disk = limit!(own, table, "disk", Value::size, Size, |b, n| b.change(|s| s.disk(n)));
        limit!(own, table, "max_output", Value::size, Size, |b, n| b.max_output = Some(n));
        limit!(own, table, "output_ceiling", Value::size, Size, |b, n| b.output_ceiling = Some(n));
        own
    }

    pub(crate) fn read_lifetimes(&mut self, table: &mut Table<'_>) {
        limit!(self, table, "idle_timeout", Value::time, Time, |b, n| b
            .change(|s| s.idle_timeout(n)));
        limit!(self, table, "lifetime", Value::time, Time, |b, n| b.change(|s| s.lifetime(n)));
    }
}
