//! Several processes: the same output, and a clear end when one is lost.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::*;

const ENDLESS: &str = "cumsum --rows 9000000000000 --input row --batch-rows 10 -o out/ --peer-timeout 2s";

/// Writes a list of loopback hosts, and returns them.
fn hosts(scratch: &Scratch, count: usize) -> Vec<String> {
    let addresses: Vec<_> = (0..count).map(|_| free_address()).collect();
    scratch.put("hosts", format!("\u{feff}# the hosts\r\n\r\n{}\r\n", addresses.join(" # one\r\n")));
    addresses
}

fn host(scratch: &Scratch, arguments: &str, process: usize, token: &str) -> Running {
    Running::start(
        scratch
            .command(&format!("{arguments} --hosts hosts --process {process}"))
            .env("SORTILEGE_TOKEN", token),
    )
}

#[test]
fn every_job_gives_the_output_of_one_worker() {
    let scratch = Scratch::new();
    for job in jobs(&scratch) {
        let expected = scratch.undisturbed(&job);
        for shape in ["--processes 2 --workers 1", "--processes 3 --workers 2 --memory 1MiB"] {
            let job = job.trim_end_matches(" --memory 1MiB");
            scratch.ok(&format!("{job} {shape} -o out/ --format arrows --overwrite"));
            assert!(scratch.read_parts("out") == expected, "{job} {shape}");
        }
    }
}

#[test]
fn many_stripes_and_no_rows_keep_their_order_and_columns() {
    let scratch = Scratch::new();
    let job = "cumsum --rows 5000 --seed 1 --input row --batch-rows 1";
    scratch.ok(&format!("{job} --processes 3 --workers 1 -o out --format arrow"));
    assert!(scratch.list("out").len() > 9 && scratch.read_parts("out") == scratch.undisturbed(job));
    scratch.ok("uniform --rows 0 --processes 2 -o none/");
    assert_eq!(names(&scratch.read_parts("none")), ["row", "uniform"]);
}

#[test]
fn hosts_agree_on_a_fresh_seed_and_on_workers_while_strangers_call() {
    let scratch = Scratch::new();
    let job = "uniform --rows 300000";
    let addresses = hosts(&scratch, 3);
    let start = |process| {
        host(&scratch, &format!("{job} -o out/ --format arrows --workers {}", process + 1), process, "secret")
    };
    let leader = start(0);
    wait_until("it listens", || TcpStream::connect(&addresses[0]).is_ok());
    let _strangers = [
        &b""[..],
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        &[b"sortilege peer 1", &[0xFF; 200][..]].concat(),
    ]
    .map(|bytes| {
        TcpStream::connect(&addresses[0])
            .and_then(|mut socket| socket.write_all(bytes).map(|()| socket))
            .unwrap()
    });
    let (status, message) = host(&scratch, &format!("{job} -o out/"), 1, "wrong").end();
    assert_eq!(status, Some(1));
    assert_contains(&message, &["process 0", "another SORTILEGE_TOKEN"]);

    let messages = [start(2), start(1), leader].map(Running::succeeds);
    let seeds = messages.each_ref().map(|message| message.split_whitespace().nth(1).unwrap());
    assert_eq!(seeds, [seeds[0]; 3]);
    assert!(scratch.read_parts("out") == scratch.undisturbed(&format!("{job} --seed {}", seeds[0])));
    assert_eq!(scratch.list("out").len(), 4);
}

#[test]
fn the_token_is_not_sent_and_a_false_peer_is_not_believed() {
    let scratch = Scratch::new();
    let listener = TcpListener::bind(&hosts(&scratch, 2)[0]).unwrap();
    let caller = host(&scratch, ENDLESS, 1, "open sesame");
    let mut socket = listener.accept().unwrap().0;
    let mut heard = Vec::new();
    socket.write_all(&[&b"sortilege peer 1"[..], &[7; 64]].concat()).unwrap();
    socket.read_to_end(&mut heard).unwrap();
    assert!(heard.len() == 88 && !String::from_utf8_lossy(&heard).contains("sesame"));
    assert_contains(&caller.end().1, &["another SORTILEGE_TOKEN"]);
}

#[test]
fn processes_that_were_given_different_jobs_all_say_so() {
    let scratch = Scratch::new();
    let job = "uniform --rows 9 --seed 1 -o out/";
    for (other, cause) in [
        (job.replace("seed 1", "seed 2"), "the seed is not the same"),
        (job.replace("rows 9", "rows 8"), "input `rows` is not the same"),
        (format!("{job} --high 2"), "the pipeline is not the same"),
        (format!("{job} --checkpoint saved"), "whether there is a checkpoint"),
        (job.replace("out/", "other/"), "all must write to one that they share"),
    ] {
        hosts(&scratch, 2);
        for (status, message) in [host(&scratch, job, 0, ""), host(&scratch, &other, 1, "")].map(Running::end)
        {
            assert_ne!(status, Some(0));
            assert_contains(&message, &["process ", cause]);
        }
        assert_eq!(scratch.list(""), ["hosts"]);
    }
}

#[test]
fn a_dead_frozen_or_missing_process_ends_the_others_with_its_name() {
    for (victim, signal, cause) in [
        (2, libc::SIGKILL, ""),
        (0, libc::SIGKILL, ""),
        (1, libc::SIGSTOP, "silent for 2s"),
        (1, libc::SIGTERM, "interrupted"),
    ] {
        let scratch = Scratch::new();
        let addresses = hosts(&scratch, 3);
        let mut all: Vec<_> = (0..3).map(|process| host(&scratch, ENDLESS, process, "")).collect();
        let staged =
            || scratch.path("out").read_dir().ok()?.next()?.ok()?.path().read_dir().ok().map(Iterator::count);
        wait_until("parts are written", || staged() > Some(3));
        let lost = all.remove(victim);
        lost.signal(signal);
        for (status, message) in all.into_iter().map(Running::end) {
            assert_eq!(status, Some(1));
            assert_contains(&message, &[&format!("process {victim} ({})", addresses[victim]), cause]);
        }
        assert!(
            !scratch.path("out").exists() || scratch.list("out").iter().all(|name| name.starts_with('.'))
        );
    }
    let scratch = Scratch::new();
    let addresses = hosts(&scratch, 3);
    let job = ENDLESS.replace("2s", "500ms");
    for (_, message) in [0, 2].map(|process| host(&scratch, &job, process, "")).map(Running::end) {
        assert_contains(&message, &[&addresses[1], "did not join within 1s 500ms"]);
    }
}

#[test]
fn a_bad_row_in_another_process_is_named_and_leaves_nothing() {
    let scratch = Scratch::new();
    scratch.write("in.arrow", &[visits(600)]);
    let job = "sample in.arrow --logits x --seed 1 --batch-rows 10 --processes 2 -o out/";
    assert_contains(&scratch.fails(job, 1), &["process 1", "row 500 of in.arrow"]);
    assert_contains(&stderr(&scratch.ok(&format!("{job} --on-error null"))), &["600 rows out", "1 bad row"]);
}

#[test]
fn wrong_lists_of_hosts_are_refused_before_any_connection() {
    let scratch = Scratch::new();
    // Each is refused, so nothing is bound or called at the unspecified address.
    for (hosts, process, cause) in [
        ("127.0.0.1:1\n0.0.0.0:1", 0, "beyond loopback needs a shared secret in SORTILEGE_TOKEN"),
        ("127.0.0.1:1\n127.0.0.1", 0, "expected host:port"),
        ("127.0.0.1:1\n127.0.0.1:1", 0, "has this address too"),
        ("127.0.0.1:1\n127.0.0.1:2", 2, "from 0 to 1"),
        ("", 0, "from 1 to 256"),
    ] {
        scratch.put("hosts", hosts);
        assert_contains(
            &scratch.fails(&format!("uniform --rows 1 -o out/ --hosts hosts --process {process}"), 2),
            &[cause],
        );
    }
    assert_contains(&scratch.fails("uniform --rows 1 -o out.csv --processes 2", 2), &["writes parts"]);
}
