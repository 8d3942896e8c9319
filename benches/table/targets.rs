//! The ratios that Plimsoll aims at.

use crate::Figure;

/// The group, the measure, its baseline, and the most that their medians' ratio should be.
const TARGETS: [(&str, &str, &str, f64); 48] = [
    ("true", "process, cold", "bwrap", 0.5),
    ("true", "container, cold", "bwrap", 0.7),
    ("true", "plimsoll run", "bwrap", 1.25),
    ("true", "process, from a pool", "plain spawn", 1.5),
    ("true", "container, from a pool", "plain spawn", 1.5),
    ("true-strong", "kernel, cold", "runsc run", 1.15),
    ("true-strong", "kernel, from a pool", "runsc run", 0.1),
    ("true-strong", "vm, from a snapshot", "vm, booted", 0.2),
    ("python", "process, snippet from a pool", "python3 -c", 0.5),
    ("python", "container, snippet from a pool", "python3 -c", 0.5),
    ("python", "kernel, snippet from a pool", "python3 -c", 0.5),
    ("pandas", "process", "no sandbox", 0.05),
    ("pandas", "container", "no sandbox", 0.05),
    ("pandas", "kernel", "no sandbox", 1.0),
    ("human-eval", "process", "no sandbox", 0.35),
    ("human-eval", "container", "no sandbox", 0.5),
    ("human-eval", "process, with a pool", "no sandbox", 0.35),
    ("human-eval", "container, with a pool", "no sandbox", 0.5),
    ("languages", "process, Python", "sandlock", 0.6),
    ("sustained", "process, with a pool", "process", 1.0),
    ("sustained", "container, with a pool", "container", 1.0),
    ("sustained", "kernel, with a pool", "kernel", 1.0),
    ("sustained", "process, one caller, with a pool", "process, one caller", 1.0),
    ("sustained", "container, one caller, with a pool", "container, one caller", 1.0),
    ("sustained", "kernel, one caller, with a pool", "kernel, one caller", 1.0),
    ("logged", "process, with a signed log", "process", 1.25),
    ("logged", "container, with a signed log", "container", 1.25),
    ("stream", "kernel", "no sandbox", 4.0),
    ("small-files", "process", "no sandbox", 1.5),
    ("large-host", "process, 2 GiB resident", "process, small host", 1.1),
    ("large-host", "container, 2 GiB resident", "container, small host", 1.1),
    ("writable-root", "container, writable", "container, read-only", 1.25),
    ("snapshot", "container, 100 MB", "container, 10 MB", 11.0),
    ("snapshot", "kernel, 100 MB", "kernel, 10 MB", 11.0),
    ("fork", "kernel, a fork", "kernel, a new session", 0.5),
    ("stream", "container", "no sandbox", 2.5),
    ("shell", "process, the lasting shell", "process, a command", 1.0),
    ("shell", "container, the lasting shell", "container, a command", 1.0),
    ("shell", "kernel, the lasting shell", "kernel, a command", 1.0),
    ("port", "container", "no sandbox", 4.0),
    ("port-200", "container", "no sandbox", 4.0),
    ("crowded", "container, 200 open", "container, none open", 1.3),
    ("kubernetes", "runc, in a session", "runc, kubectl exec", 0.1),
    ("kubernetes", "runc, from a pool", "runc, kubectl exec", 0.1),
    ("kubernetes", "runc, cold", "runc, a bare pod", 1.2),
    ("kubernetes", "gVisor, in a session", "gVisor, kubectl exec", 0.1),
    ("kubernetes", "gVisor, from a pool", "gVisor, kubectl exec", 0.1),
    ("kubernetes", "gVisor, cold", "gVisor, a bare pod", 1.2),
];

/// The most milliseconds that a run from another language should add to one from Rust.
const MAX_LANGUAGE_COST: f64 = 0.3;

pub(crate) fn print(figures: &[Figure]) {
    print_ratios(figures);
    let mut rust = None;
    for figure in figures.iter().filter(|figure| figure.group == "languages") {
        if figure.name.ends_with("Rust") {
            rust = Some(figure);
        } else if let Some(rust) = rust {
            let [middle, worst] =
                [50, 99].map(|percentile| figure.millis(percentile) - rust.millis(percentile));
            let verdict = if middle <= MAX_LANGUAGE_COST { "met" } else { "missed" };
            println!(
                "| languages | {} | {} | {middle:+.2} ms | {worst:+.2} ms | +{MAX_LANGUAGE_COST} ms | {verdict} |",
                figure.name, rust.name
            );
        }
    }
}

fn print_ratios(figures: &[Figure]) {
    println!(
        "\n| Group | Measure | Against | p50 ratio | p99 ratio | Target | |\n|---|---|---|---|---|---|---|"
    );
    for (group, name, against, most) in TARGETS {
        let find =
            |name| figures.iter().find(|figure| figure.group == group && figure.name == name);
        if let Some((own, base)) = find(name).zip(find(against)) {
            let [middle, worst] =
                [50, 99].map(|percentile| own.millis(percentile) / base.millis(percentile));
            let verdict = if middle <= most { "met" } else { "missed" };
            println!(
                "| {group} | {name} | {against} | {middle:.3} | {worst:.3} | {most} | {verdict} |"
            );
        }
    }
}
