//! Pulls from registries that are busy, drop connections, or want a login.

use std::collections::HashSet;
use std::fs;
use std::sync::{Arc, mpsc};

use plimsoll::{ProcessSandbox, Sandbox};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};
use serde_json::json;

use crate::fixture::{self, file};
use crate::mock::{Asked, answer, serve};
use crate::registry::LOGIN;
use crate::{Shell, layers};

pub(crate) fn add(suite: Suite) -> Suite {
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    checks!(suite, "pulls", process;
        every_request_is_made_again_after_a_503_or_a_cut,
        a_cut_layer_is_resumed_where_it_ended,
        a_long_retry_after_or_a_refusal_ends_the_pull_at_once,
        each_form_of_dockers_configuration_is_read,
        a_failing_credential_helper_is_named_in_the_refusal,
        each_form_of_a_challenge_is_understood,
    )
}

/// A shell with a small image in `layout`, and that image's digest.
fn with_layout() -> (Shell, String) {
    let shell = Shell::new();
    let digest = fixture::write(&shell.path("layout"), &[vec![file("a", "a")]], false).digest;
    (shell, digest)
}

/// Serves those who have a token, which it gives to anyone. `{}` in `challenge` is its address.
fn with_token(asked: &Asked, challenge: &str) -> Vec<u8> {
    if asked.path.starts_with("/token?service=a%2C%22b&") {
        answer("200 OK", br#"{"token": "pass"}"#)
    } else if asked.header("Authorization") == Some("Bearer pass") {
        asked.served()
    } else {
        let challenge = challenge.replace("{}", &asked.address);
        answer(&format!("401 No\r\nWWW-Authenticate: {challenge}"), b"")
    }
}

const CHALLENGE: &str = r#"Bearer realm="http://{}/token",service="a,\"b""#;

fn with_password(asked: &Asked) -> Vec<u8> {
    match asked.header("Authorization") {
        Some(given) if given == format!("Basic {LOGIN}") => asked.served(),
        _ => answer("401 No\r\nWWW-Authenticate: Basic realm=\"test\"", b""),
    }
}

async fn every_request_is_made_again_after_a_503_or_a_cut(_: Subject) -> Outcome {
    let faults: [fn(Vec<u8>) -> Vec<u8>; 3] =
        [|_| answer("503 Busy", b""), |_| Vec::new(), |whole| whole[..whole.len() - 5].to_vec()];
    for fault in faults {
        let ((shell, digest), mut seen) = (with_layout(), HashSet::new());
        let name = serve(&shell.path("layout"), move |asked| {
            let whole = with_token(asked, CHALLENGE);
            let request = (asked.path.clone(), asked.header("Authorization").is_some());
            if seen.insert(request) { fault(whole) } else { whole }
        });
        assert_eq!(shell.succeeds(&format!("image pull {name}")), digest);
    }
    Ok(())
}

async fn a_cut_layer_is_resumed_where_it_ended(_: Subject) -> Outcome {
    const PIECE: usize = 100_000;
    for honours_range in [true, false] {
        let (shell, (sender, offsets)) = (Shell::new(), mpsc::channel());
        let written = fixture::write(&shell.path("layout"), &layers(), true);
        let mut cuts = 0;
        let name = serve(&shell.path("layout"), move |asked| {
            if asked.content.len() < 8 * PIECE {
                return asked.served();
            }
            // Public registries send layers from another address.
            if !asked.path.starts_with("/moved") {
                return answer(&format!("307 Go\r\nLocation: /moved{}", asked.path), b"");
            }
            sender.send(asked.offset()).unwrap();
            cuts += 1;
            let mut whole = match honours_range {
                true => asked.served(),
                // With no length either, a cut looks like the end.
                false => {
                    [b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", &asked.content[..]].concat()
                }
            };
            if cuts < 8 {
                whole.truncate(whole.len() - (asked.content.len() - cuts * PIECE));
            }
            whole
        });
        assert_eq!(shell.succeeds(&format!("image pull {name}")), written.digest);
        assert_eq!(Vec::from_iter(offsets.try_iter()), Vec::from_iter((0..8).map(|n| n * PIECE)));
    }
    Ok(())
}

async fn a_long_retry_after_or_a_refusal_ends_the_pull_at_once(_: Subject) -> Outcome {
    let (shell, _) = with_layout();
    for (head, saying) in [
        ("429 Slow\r\nRetry-After: 3600", "try again in 3600 seconds"),
        ("404 No", "no such image"),
        ("403 No", "denies access"),
    ] {
        let (sender, requests) = mpsc::channel();
        let name = serve(&shell.path("layout"), move |_| {
            sender.send(()).unwrap();
            answer(head, b"")
        });
        shell.fails(&format!("image pull {name}"), saying);
        assert_eq!(requests.try_iter().count(), 1);
    }
    Ok(())
}

async fn each_form_of_dockers_configuration_is_read(_: Subject) -> Outcome {
    let (shell, digest) = with_layout();
    let public = serve(&shell.path("layout"), |asked| with_token(asked, CHALLENGE));
    for empty in ["", "\u{feff} \r\n", r#"{"auths": null, "credHelpers": null, "credsStore": ""}"#]
    {
        fs::write(shell.path("config.json"), empty).unwrap();
        assert_eq!(shell.succeeds(&format!("image pull {public}")), digest);
    }

    let private = serve(&shell.path("layout"), with_password);
    let host = private.split('/').next().unwrap();
    let login = json!({"username": "user", "password": "secret"});
    for auths in [
        json!({host: login}),
        json!({host: {}, format!("https://{host}/v1/"): login}),
        json!({host: {"auth": LOGIN, "username": "other", "password": "wrong"}}),
    ] {
        let text = format!("\u{feff}{}", json!({"auths": auths}));
        let wide = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [text.into_bytes(), wide] {
            fs::write(shell.path("config.json"), saved).unwrap();
            assert_eq!(shell.succeeds(&format!("image pull {private}")), digest);
        }
    }
    Ok(())
}

async fn a_failing_credential_helper_is_named_in_the_refusal(_: Subject) -> Outcome {
    let (shell, digest) = with_layout();
    let private = serve(&shell.path("layout"), with_password);
    let public = serve(&shell.path("layout"), |asked| with_token(asked, CHALLENGE));
    fs::write(shell.path("config.json"), r#"{"credsStore": "mock"}"#).unwrap();
    let pull = format!("image pull {private}");
    shell.fails(&pull, "\"docker-credential-mock\" failed: No such file");

    let helper = shell.path("docker-credential-mock");
    // The shell takes its argument, `get`, for the name of a script.
    std::os::unix::fs::symlink("/bin/sh", helper).unwrap();
    let refusal = |script: &str| {
        fs::write(shell.path("get"), script).unwrap();
        // A public image needs no login.
        assert_eq!(shell.succeeds(&format!("image pull {public}")), digest);
        String::from_utf8(shell.command(&pull).output().unwrap().stderr).unwrap()
    };
    for script in ["echo the keyring is locked; exit 1", "echo the keyring is locked >&2; exit 1"] {
        let said = refusal(script);
        assert!(said.contains("failed: \"the keyring is locked\" (exit status: 1)"), "{said}");
    }
    let said = refusal("echo hunter2");
    assert!(said.contains("its answer is malformed") && !said.contains("hunter2"), "{said}");
    let said = refusal("echo credentials not found in native keychain; exit 1");
    assert!(said.contains("docker login") && !said.contains("helper"), "{said}");

    let host = private.split('/').next().unwrap();
    let login = json!({"Username": "user", "Secret": "secret"});
    assert_eq!(refusal(&format!("[ \"$(cat)\" = '{host}' ] && echo '{login}'")), "");
    Ok(())
}

async fn each_form_of_a_challenge_is_understood(_: Subject) -> Outcome {
    let (shell, digest) = with_layout();
    for challenge in [
        r#"bearer Service = "a,\"b" , REALM="http://{}/token", error=invalid_token"#.to_owned(),
        format!(r#"Basic realm="other", {CHALLENGE}"#),
        format!("Basic realm=\"other\"\r\nWWW-Authenticate: {CHALLENGE}"),
        CHALLENGE.replace("Bearer ", r#"Bearer old_realm="other","#),
    ] {
        let name = serve(&shell.path("layout"), move |asked| with_token(asked, &challenge));
        assert_eq!(shell.succeeds(&format!("image pull {name}")), digest);
    }
    let name = serve(&shell.path("layout"), |asked| with_token(asked, "Bearer realm=\"open"));
    shell.fails(&format!("image pull {name}"), "WWW-Authenticate header is malformed");
    Ok(())
}
