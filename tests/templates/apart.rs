//! Copies are as far apart as any two sandboxes.

use std::collections::BTreeSet;
use std::sync::Arc;

use plimsoll::{Control, Sandbox};
use plimsoll_conformance::{Outcome, Subject, Suite, checks, open_folder};

use crate::fixture::{Module, copies_whole, python, template, value, value_in};

/// It prints the ways in which it has reached the copy that its arguments describe.
const PROBE: &str = include_str!("reach.py");

pub(crate) fn add(suite: Suite, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, format!("{}::apart", backend.name()), backend;
        nothing_that_one_run_does_is_seen_by_the_next,
        a_copy_cannot_reach_a_sibling,
        a_copy_holds_nothing_of_the_supervisors_or_the_templates,
        the_imports_run_behind_the_whole_wall,
        imports_that_leave_no_room_for_the_loader_are_not_saved,
        each_copy_has_randomness_of_its_own,
    )
}

async fn nothing_that_one_run_does_is_seen_by_the_next(subject: Subject) -> Outcome {
    let template = template(&subject, &["ctypes", "json", "os", "tempfile"]).await?;
    let places = "[os.path.join(top, 'left') for top in ('.', '/tmp', '/dev/shm', os.environ['HOME'], tempfile.gettempdir())]";
    let look = format!(
        "[hasattr(json, 'left'), 'LEFT' in os.environ, json.__doc__[:4] == 'left', *map(os.path.exists, {places})]"
    );
    // The last change goes round Python, into the very bytes that were saved.
    let leave = format!(
        "json.left = os.environ['LEFT'] = '1'\nfor place in {places}: open(place, 'w').close()\n\
         import sys; ctypes.memmove(id(json.__doc__) + sys.getsizeof(json.__doc__) - len(json.__doc__) - 1, b'left', 4)"
    );
    assert_eq!(value(&template, &format!("{leave}\nall({look})")).await, "True");
    assert_eq!(value(&template, &format!("any({look})")).await, "False");
    Ok(())
}

async fn a_copy_cannot_reach_a_sibling(subject: Subject) -> Outcome {
    let template = template(&subject, &["os", "socket"]).await?;
    let sibling = template.session().await.unwrap();
    let plant = "open('secret', 'w').close(); os.chmod('secret', 0o666)\n\
                 tcp = socket.create_server(('127.0.0.1', 0))\n\
                 unix = socket.socket(socket.AF_UNIX); unix.bind('\\0sibling'); unix.listen()\n\
                 import signal; heard = []; signal.signal(signal.SIGURG, lambda *_: heard.append(1))\n\
                 ' '.join(map(str, [os.getpid(), os.path.abspath('secret'), tcp.getsockname()[1]]))";
    let addresses = value_in(&sibling, plant).await;
    let words =
        [&["-c", PROBE][..], &Vec::from_iter(addresses.trim_matches('\'').split(' '))].concat();

    let from_copy = template.run(python(&words)).await.unwrap();
    assert_eq!((&*from_copy.stdout_text(), &*from_copy.stderr_text()), ("\n", ""));
    assert_eq!(value_in(&sibling, "heard").await, "[]");

    // The same probes work from a child of the sibling's own.
    let control = format!(
        "import subprocess; subprocess.check_output(['python3', *{words:?}], text=True).split()"
    );
    assert_eq!(value_in(&sibling, &control).await, "['file', 'tcp', 'unix', 'signal', 'proc']");
    assert_eq!(value_in(&sibling, "heard").await, "[1]");
    Ok(())
}

async fn a_copy_holds_nothing_of_the_supervisors_or_the_templates(subject: Subject) -> Outcome {
    let template = template(&subject, &["os"]).await?;
    let code = "import os\ndef is_open(fd):\n    try: return bool(os.fstat(fd))\n    except OSError: return False\n\
                print([fd for fd in range(1024) if is_open(fd)], 'sandbox-init' in open('/proc/self/maps').read())";
    assert_eq!(
        template.run(python(&["-c", code])).await.unwrap().stdout_text(),
        "[0, 1, 2] False\n"
    );
    if copies_whole(&subject) {
        return Ok(());
    }
    // The file that it is mapped from cannot be opened again, to change it or to signal through its locks.
    let code = "saved = [line.split()[0] for line in open('/proc/self/maps') if 'memfd:template' in line]\n\
                def opens(span):\n    try: return bool(open(f'/proc/self/map_files/{span.lstrip(\"0\")}'))\n    except OSError: return False\n\
                bool(saved), any(map(opens, saved))";
    assert_eq!(value(&template, code).await, "(True, False)");
    // Without a wall, root can open it.
    if subject.backend.name() == "container" && nix::unistd::geteuid().is_root() {
        let (code, last) = code.rsplit_once('\n').unwrap();
        let script = format!(
            "import mmap, os\nfile = os.memfd_create('template'); os.truncate(file, 4096)\n\
             mapped = mmap.mmap(file, 0)\n{code}\nprint({last})"
        );
        let control = std::process::Command::new("python3").args(["-c", &script]).output();
        assert_eq!(control.unwrap().stdout, b"True True\n");
    }
    Ok(())
}

async fn imports_that_leave_no_room_for_the_loader_are_not_saved(subject: Subject) -> Outcome {
    if copies_whole(&subject) {
        return Err(plimsoll_conformance::Skip("its copies need no loader".into()));
    }
    // It only reserves addresses, and takes no memory.
    let source = "import contextlib, mmap
held = []
for bits in range(46, 24, -1):
    with contextlib.suppress(OSError):
        while True:
            held.append(mmap.mmap(-1, 1 << bits, mmap.MAP_PRIVATE, 0))";
    let error = Module::new(&subject, source)?.template(&subject).await.unwrap_err();
    assert!(error.to_string().contains("cannot save the template's Python"), "{error}");
    Ok(())
}

async fn the_imports_run_behind_the_whole_wall(subject: Subject) -> Outcome {
    let outside = open_folder();
    let canary = outside.path().join("canary");
    std::fs::write(&canary, "secret").unwrap();
    let source = format!(
        "import ctypes\ntry: read = open({canary:?}).read()\nexcept OSError: read = None\n\
         unshared = ctypes.CDLL(None).unshare(0x10000000) == 0"
    );
    let module = Module::new(&subject, &source)?;
    assert_eq!(
        value(&module.template(&subject).await.unwrap(), "own.read, own.unshared").await,
        "(None, False)"
    );
    // The container tier shows that this host lets a process without a wall make the namespace.
    if subject.backend.name() == "container" {
        let script = format!("{source}\nprint(read, unshared)");
        let control = std::process::Command::new("python3").args(["-c", &script]).output();
        assert_eq!(control.unwrap().stdout, b"secret True\n");
    }
    let granted = subject.runner.template(module.spec().read_only(&canary), ["own"]).await.unwrap();
    assert_eq!(value(&granted, "own.read").await, "'secret'");
    Ok(())
}

async fn each_copy_has_randomness_of_its_own(subject: Subject) -> Outcome {
    subject.needs(Control::TEMPLATES)?;
    let template =
        template(&subject, &["multiprocessing", "os", "random", "ssl", "tempfile", "uuid"]).await?;
    let code = "print(random.random(), os.urandom(8).hex(), ssl.RAND_bytes(8).hex(), uuid.uuid4(), \
                os.path.basename(tempfile.mkdtemp()), multiprocessing.current_process().authkey.hex(), \
                hash('shared'), id(os))";
    let mut columns = vec![BTreeSet::new(); 8];
    for _ in 0..3 {
        let result = template
            .eval(plimsoll::Cell::python(code).timeout(crate::fixture::AMPLE))
            .await
            .unwrap()
            .result;
        assert_eq!(result.evidence()["launch"], "from a template");
        assert!(result.evidence()["template"].contains("same address layout and hash seed"));
        columns
            .iter_mut()
            .zip(result.stdout_text().split_whitespace())
            .for_each(|(seen, word)| _ = seen.insert(word.to_owned()));
    }
    assert_eq!(Vec::from_iter(columns.iter().map(BTreeSet::len)), [3, 3, 3, 3, 3, 3, 1, 1]);
    Ok(())
}
