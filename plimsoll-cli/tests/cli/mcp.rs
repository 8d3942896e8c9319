//! `mcp`, spoken to line by line. `mcp_client.py` drives it with the official client.

use std::io::{BufRead, BufReader, Cursor, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use image::ImageFormat::{self, Gif, Jpeg, Png, WebP};
use image::{GenericImageView, Rgb, RgbImage};
use plimsoll::{ContainerSandbox, Control, Sandbox};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};
use serde_json::{Value, json};

use crate::shell::{Shell, finish};

const MAX_MESSAGE_BYTES: usize = 16 << 20;

pub(crate) fn add(suite: Suite) -> Suite {
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    checks!(suite, "mcp", container;
        structured_content_gives_way_to_pictures_by_client_or_by_flag,
        a_picture_is_passed_on_or_scaled_to_fit,
        a_damaged_or_enormous_picture_is_withheld,
        the_picture_decoder_limits_its_own_memory_and_cpu_time,
        a_request_that_cannot_be_read_is_answered,
        an_oversized_request_is_told_the_limit,
        a_read_error_is_not_taken_for_the_end_of_input,
        a_reply_carries_the_notes_of_its_result,
        each_conversation_gets_a_copy_of_the_template,
    )
}

pub(crate) struct Client {
    server: Child,
    replies: BufReader<ChildStdout>,
    pub(crate) instructions: String,
    pub(crate) shell: Shell,
}

impl Client {
    pub(crate) fn start(subject: &Subject, name: &str, flags: &str) -> Client {
        let shell = Shell::new(subject);
        let mut command = shell.bare(&format!("mcp {flags}"));
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(server.stdout.take().unwrap());
        let mut client = Client { server, replies, instructions: String::new(), shell };
        let info = json!({"name": name, "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info});
        client.instructions =
            client.request("initialize", hello)["instructions"].as_str().unwrap().into();
        client.send(br#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
        client
    }

    fn send(&mut self, line: &[u8]) {
        self.server.stdin.as_mut().unwrap().write_all(&[line, b"\n"].concat()).unwrap();
    }

    fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    pub(crate) fn request(&mut self, method: &str, params: Value) -> Value {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.send(request.to_string().as_bytes());
        self.receive()["result"].take()
    }

    pub(crate) fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    fn read_as_file(&mut self, bytes: &[u8]) -> Value {
        let file = json!({"path": "picture", "content": STANDARD.encode(bytes), "base64": true});
        assert_eq!(self.call("write_file", file)["isError"], false);
        self.call("read_file", json!({"path": "picture"}))
    }

    /// Returns the file that was last written as a cell's picture.
    fn draw(&mut self) -> Value {
        let code = "class P:\n    def _repr_png_(self): return open('picture', 'rb').read()\nP()";
        self.call("run_code", json!({"code": code}))
    }

    /// The error that a line gets. A ping follows it, so that a missing answer does not hang the test.
    fn error_for(&mut self, line: &[u8]) -> Option<Value> {
        self.send(line);
        self.send(br#"{"jsonrpc":"2.0","id":"ping","method":"ping"}"#);
        let first = self.receive();
        if first["id"] == "ping" {
            return None;
        }
        assert_eq!(self.receive()["id"], "ping");
        Some(first)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Waiting closes its input first, which ends it.
        self.server.wait().unwrap();
    }
}

fn encode(image: &RgbImage, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// Its left half is black, and its right half is white.
fn halves(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
    let shade = |x, _| Rgb([if x < width / 2 { 0 } else { 255 }; 3]);
    encode(&RgbImage::from_fn(width, height, shade), format)
}

fn noise(side: u32, format: ImageFormat) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    encode(&RgbImage::from_fn(side, side, |_, _| Rgb([(); 3].map(|()| random.u8(..)))), format)
}

pub(crate) fn text(reply: &Value) -> &str {
    reply["content"][0]["text"].as_str().unwrap()
}

fn picture(reply: &Value) -> Option<Vec<u8>> {
    let block = reply["content"].get(1)?;
    let bytes = STANDARD.decode(block["data"].as_str().unwrap()).unwrap();
    assert_eq!(block["mimeType"], image::guess_format(&bytes).unwrap().to_mime_type());
    Some(bytes)
}

async fn structured_content_gives_way_to_pictures_by_client_or_by_flag(
    subject: Subject,
) -> Outcome {
    for (name, flags, with_text, with_picture) in [
        ("a-program", "", true, true),
        ("claude-code", "", true, false),
        ("codex-mcp-client", "", true, false),
        ("claude-code (via mcp-remote 0.1.9)", "", true, false),
        ("claude-code", "--structured-content always", true, true),
        ("a-program", "--structured-content unless-pictures", true, false),
        ("a-program", "--structured-content never", false, false),
    ] {
        let mut client = Client::start(&subject, name, flags);
        for reply in [client.read_as_file(&halves(8, 8, Png)), client.draw()] {
            assert!(picture(&reply).is_some() && text(&reply).starts_with("[tier: container]"));
            assert_eq!(reply.get("structuredContent").is_some(), with_picture, "{name} {flags}");
        }
        let reply = client.call("list_files", json!({}));
        assert_eq!(reply.get("structuredContent").is_some(), with_text, "{name} {flags}");
    }
    Ok(())
}

async fn a_picture_is_passed_on_or_scaled_to_fit(subject: Subject) -> Outcome {
    let mut client = Client::start(&subject, "a-program", "");
    for format in [Png, Jpeg, Gif, WebP] {
        let largest = halves(2000, 8, format);
        assert!(picture(&client.read_as_file(&largest)) == Some(largest), "{format:?}");

        for reply in [client.read_as_file(&halves(4000, 16, format)), client.draw()] {
            let scaled = image::load_from_memory(&picture(&reply).unwrap()).unwrap().into_luma8();
            assert_eq!(scaled.dimensions(), (2000, 8), "{format:?}");
            assert!(scaled[(990, 4)][0] < 8 && scaled[(1010, 4)][0] > 247, "{format:?}");
            assert!(text(&reply).contains("Picture 1 is scaled from 4000x16 to 2000x8 pixels."));
        }
    }
    let size = |reply| image::load_from_memory(&picture(&reply).unwrap()).unwrap().dimensions();
    assert_eq!(size(client.read_as_file(&halves(1, 9000, Png))), (1, 2000));

    // Exif data which says that the camera was turned by a quarter.
    let exif =
        b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let photo = halves(4000, 16, Jpeg);
    assert_eq!(size(client.read_as_file(&[&photo[..2], exif, &photo[2..]].concat())), (8, 2000));

    let heavy = noise(1130, Png);
    assert!(heavy.len() > 3_750_000);
    assert!(picture(&client.read_as_file(&heavy)).unwrap().len() <= 3_750_000);
    Ok(())
}

async fn a_damaged_or_enormous_picture_is_withheld(subject: Subject) -> Outcome {
    let mut client = Client::start(&subject, "claude-code", "");
    let mut cases = Vec::new();
    for format in [Png, Jpeg, Gif, WebP] {
        let whole = noise(64, format);
        cases.push((whole[..whole.len() * 2 / 3].to_vec(), "it does not decode"));
    }
    let mut flipped = noise(64, Png);
    flipped[1000] ^= 0xff;
    cases.push((flipped, "it does not decode"));
    // A few bytes that claim 65,535 pixels a side.
    let mut enormous = halves(8, 8, Gif);
    enormous[6..10].fill(0xff);
    cases.push((enormous, "it cannot be decoded within 1 GiB"));

    for (number, (bytes, why)) in cases.into_iter().enumerate() {
        for reply in [client.read_as_file(&bytes), client.draw()] {
            assert!(reply["content"].get(1).is_none(), "case {number}");
            let note = format!("Picture 1 is left out: {why}");
            assert!(text(&reply).contains(&note), "case {number}: {reply}");
            assert!(reply["structuredContent"]["notes"].to_string().contains(&note));
        }
    }
    Ok(())
}

async fn the_picture_decoder_limits_its_own_memory_and_cpu_time(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let mut command = shell.bare("mcp --decode-picture");
    let mut decoder = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    // This is more than a pipe holds, so the decoder has begun to read when the write returns.
    decoder.stdin.as_mut().unwrap().write_all(&vec![0; 2 << 20]).unwrap();
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", decoder.id())).unwrap();
    let limits = limits.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(limits.contains("Max cpu time 10 10 seconds"), "{limits}");
    assert!(limits.contains("Max address space 1073741824 1073741824 bytes"), "{limits}");
    assert!(decoder.wait().unwrap().success());
    Ok(())
}

async fn a_request_that_cannot_be_read_is_answered(subject: Subject) -> Outcome {
    let mut client = Client::start(&subject, "a-program", "");
    let call = |code: &[u8]| {
        let start =
            br#"{"method":"tools/call","params":{"id":0,"name":"run_code","arguments":{"code":""#;
        [start, code, br#""}}, "jsonrpc": "2.0", "id" : 7 }"#].concat()
    };
    for (line, id, code, words) in [
        (call(br"'\ud83d\ude00\\udc00 \ud83d'"), json!(7), -32700, r"lone surrogate \ud83d"),
        (call(br"\ude00"), json!(7), -32700, r"lone surrogate \ude00"),
        (call(b"\xff"), json!(7), -32700, "UTF-8"),
        (call(br#"\q\",\"id\":8}"#), json!(7), -32700, "not valid JSON"),
        (
            br#"{"id":"a,b","method":"ping","params":{"#.into(),
            json!("a,b"),
            -32700,
            "not valid JSON",
        ),
        (b"hello".into(), Value::Null, -32700, "not valid JSON"),
        (br#"{"id":7,"method":"ping"}"#.into(), json!(7), -32600, "not JSON-RPC"),
        (br#"{"jsonrpc":"2.0","id":1.5,"method":"ping"}"#.into(), Value::Null, -32600, "integer"),
        (
            br#"[{"jsonrpc":"2.0","id":7,"method":"ping"}]"#.into(),
            Value::Null,
            -32600,
            "one object",
        ),
    ] {
        let sent = String::from_utf8_lossy(&line);
        let answer = client.error_for(&line).unwrap_or_else(|| panic!("no answer to {sent}"));
        assert_eq!((&answer["id"], &answer["error"]["code"]), (&id, &json!(code)), "{sent}");
        assert!(answer["error"]["message"].as_str().unwrap().contains(words), "{answer}");
    }
    for unanswered in [
        " \r",
        r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"reason":"\ud83d"}}"#,
        r#"{"jsonrpc":"2.0","id":7,"error":{"code":1,"message":"\ud83d"}}"#,
    ] {
        assert_eq!(client.error_for(unanswered.as_bytes()), None, "{unanswered}");
    }

    client.send(&["\u{feff}".as_bytes(), &call(br"'\ud83d\ude00'"), b"\r"].concat());
    assert_eq!(client.receive()["result"]["structuredContent"]["value"], "'😀'");
    let without_newline = br#"{"jsonrpc":"2.0","id":9,"method":"ping"}"#;
    client.server.stdin.take().unwrap().write_all(without_newline).unwrap();
    assert_eq!(client.receive()["id"], 9);
    Ok(())
}

async fn an_oversized_request_is_told_the_limit(subject: Subject) -> Outcome {
    let mut client = Client::start(&subject, "a-program", "");
    let ping = |before: &str, after: &str, length: usize| {
        let start = format!(r#"{{{before}"jsonrpc":"2.0","method":"ping","params":{{"data":""#);
        let end = format!(r#""}}{after}}}"#);
        format!("{start}{}{end}", "x".repeat(length - start.len() - end.len())).into_bytes()
    };
    for line in [
        ping(r#""id":7,"#, "", MAX_MESSAGE_BYTES + 1),
        ping("", r#","id":7"#, MAX_MESSAGE_BYTES + (1 << 20)),
    ] {
        let answer = client.error_for(&line).unwrap();
        assert_eq!((&answer["id"], &answer["error"]["code"]), (&json!(7), &json!(-32600)));
        assert!(answer["error"]["message"].as_str().unwrap().contains("16 MiB"), "{answer}");
    }
    client.send(&ping(r#""id":7,"#, "", MAX_MESSAGE_BYTES));
    assert_eq!(client.receive()["result"], json!({}));
    Ok(())
}

async fn a_read_error_is_not_taken_for_the_end_of_input(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    assert_eq!(finish(&mut shell.bare("mcp")).status, 0);
    let folder = std::fs::File::open(shell.here.path()).unwrap();
    let ran = finish(shell.bare("mcp").stdin(folder));
    assert!(ran.status == 125 && ran.stderr.contains("Is a directory"), "{}", ran.stderr);
    Ok(())
}

async fn a_reply_carries_the_notes_of_its_result(subject: Subject) -> Outcome {
    let mut client = Client::start(&subject, "any", "--hide absent");
    let reply = client.call("run_command", json!({"command": "true"}));
    let note = &reply["structuredContent"]["result_notes"][0];
    assert_eq!(note["kind"], "nothing_hidden");
    assert!(reply["content"][0]["text"].as_str().unwrap().contains(note["text"].as_str().unwrap()));
    Ok(())
}

async fn each_conversation_gets_a_copy_of_the_template(subject: Subject) -> Outcome {
    subject.needs(Control::TEMPLATES)?;
    let mut client = Client::start(&subject, "any", "--template=json");
    assert!(client.instructions.contains("has json imported"), "{}", client.instructions);
    let code = "json.calls = getattr(json, 'calls', 0) + 1; print(json.calls, hash('seed'))";
    let [one, again, other] = ["a", "a", "b"].map(|session| {
        let reply = client.call("run_code", json!({"code": code, "session": session}));
        reply["structuredContent"]["stdout"]
            .as_str()
            .unwrap_or_else(|| panic!("{reply}"))
            .to_owned()
    });
    assert!(
        one.starts_with("1 ") && again.starts_with("2 ") && other == one,
        "{one} {again} {other}"
    );
    Ok(())
}
