//! Several commands in one sandbox: write a file, stream a program's output, and read a file back.
//!
//! `cargo run --example session`
#![allow(clippy::print_stdout)]

use plimsoll::{Command, Output, Plimsoll, Spec, Tier};

#[tokio::main]
async fn main() -> plimsoll::Result<()> {
    let session = Plimsoll::new(Tier::Process).session(Spec::new().memory(128 << 20)).await?;
    session.write_file("square.sh", "while read n; do echo $((n * n)) | tee -a log; done").await?;

    let mut child = session.spawn(Command::new("sh").arg("square.sh")).await?;
    if let Some(mut stdin) = child.stdin() {
        for number in [3, 12] {
            stdin.write(format!("{number}\n")).await?;
            if let Some(Output::Stdout(bytes)) = child.read().await {
                println!("{number} squared: {:?}", String::from_utf8_lossy(&bytes));
            }
        }
    }
    let result = child.wait().await;
    println!("{} behind the {} wall", result.termination(), result.tier());

    session.run(Command::new("sort").args(["-nr", "-o", "sorted", "log"])).await?;
    println!("sorted: {:?}", String::from_utf8_lossy(&session.read_file("sorted").await?));
    session.close().await
}
