//! Damaged inputs give a result or an error: no panic, abort or hang, under a cap on memory and time.
//!
//! `SORTILEGE_TEST_MUTATIONS` asks for more than a few of each sample.

use std::os::unix::process::CommandExt;

use crate::support::*;

/// Bytes that mean something in one format or another.
const TOKENS: &[&[u8]] = &[
    b"\"",
    b"\n",
    b"\r",
    b",",
    b";",
    b"[",
    b"]",
    b"{",
    b"}",
    b"(",
    b")",
    b"'",
    b"\\",
    b"-",
    b"=",
    b".",
    b"0",
    b"e999",
    b"NaN",
    b"null",
    b"9223372036854775807",
    b"\xEF\xBB\xBF",
    b"\xC3\xA9",
    b"\xFF\xFF\xFF\xFF",
    b"\xFF\xFF\xFF\x7F",
    b"\0\0\0\0",
    b"\0\0\0\x80",
    b"\0\0\0\x10",
];

fn mutated(sample: &[u8], noise: &mut Noise) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..1 + noise.below(3) {
        let at = noise.below(bytes.len());
        let token = TOKENS[noise.below(TOKENS.len())];
        let end = bytes.len().min(at + token.len());
        let other = noise.below(sample.len());
        match noise.below(8) {
            0 => drop(bytes.drain(at..end)),
            1 => drop(bytes.splice(at..at, token.to_vec())),
            2 => drop(bytes.splice(at..at, sample[other..sample.len().min(other + 12)].to_vec())),
            3 | 4 => bytes[at] ^= 1 << noise.below(8),
            5 => bytes[at] = noise.below(256) as u8,
            _ => drop(bytes.splice(at..end, token.to_vec())),
        }
    }
    bytes
}

/// Runs with 4 GiB and 20 seconds, and the file `name` as standard input.
fn capped(scratch: &Scratch, name: &str, arguments: &str) -> std::process::Output {
    let mut command = scratch.command(arguments);
    // SAFETY: between fork and exec it makes only system calls.
    unsafe {
        command.pre_exec(|| {
            libc::alarm(20);
            libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: 4 << 30, rlim_max: 4 << 30 });
            Ok(())
        })
    };
    let input = std::fs::File::open(scratch.path(name)).unwrap();
    command.stdin(input).stdout(std::process::Stdio::null()).output().unwrap()
}

#[test]
fn records_that_leave_most_columns_out_need_little_memory() {
    let scratch = Scratch::new();
    let records: String = (0..40_000).map(|row| format!("{{\"{}\":1}}\n", row % 8000)).collect();
    scratch.put("in.jsonl", records);
    let commas = ",".repeat(16_000);
    scratch.put("in.csv", format!("a,b{commas}\n{}", "1,2\n".repeat(40_000)));
    for name in ["in.jsonl", "in.csv"] {
        let output = capped(&scratch, name, &format!("filter {name} --where false --workers 1 -o -"));
        assert_contains(&stderr(&output), &["40,000 rows in"]);
    }
}

/// Runs `arguments` on mutations of the file `name`, which is also its standard input.
fn survives(scratch: &Scratch, name: &str, arguments: &str) -> Vec<String> {
    let count = std::env::var("SORTILEGE_TEST_MUTATIONS").map_or(60, |count| count.parse().unwrap());
    let sample = scratch.bytes(name);
    let mut failures = Vec::new();
    for seed in 0..=count {
        scratch.put(
            name,
            if seed == count { sample.clone() } else { mutated(&sample, &mut Noise(seed * 0x9E37_79B9)) },
        );
        let output = capped(scratch, name, &format!("{arguments} --workers 1 --seed 1 -o - --format jsonl"));
        let status = output.status.code();
        let message = stderr(&output);
        assert!(seed < count || status == Some(0), "{message}");
        if !matches!(status, Some(0..=2)) || message.contains("a worker failed") {
            failures.push(format!(
                "{arguments}, mutation {seed}: {}: {:.200}",
                output.status,
                message.trim()
            ));
        }
    }
    failures
}

#[test]
fn damaged_files_end_in_a_result_or_an_error() {
    let scratch = Scratch::new();
    let mut failures = Vec::new();
    scratch.write("rows.arrow", &[visits(6)]);
    for extension in ["arrow", "arrows", "parquet", "csv", "jsonl"] {
        scratch.ok(&format!("derive rows.arrow --columns half=at/2 -o in.{extension}"));
        failures.extend(survives(
            &scratch,
            &format!("in.{extension}"),
            &format!("sample in.{extension} --logits x --key user --per user"),
        ));
    }
    for extension in ["arrows", "csv", "jsonl"] {
        failures.extend(survives(
            &scratch,
            &format!("in.{extension}"),
            &format!("cumsum - --input at --input-format {extension} --trickle"),
        ));
    }
    let header = format!("{:<117}\n", "{'descr': '<f4', 'fortran_order': True, 'shape': (3, 2, 4), }");
    scratch.put("in.npy", [&b"\x93NUMPY\x01\x00\x76\x00"[..], header.as_bytes(), &[0x3C; 96]].concat());
    failures.extend(survives(&scratch, "in.npy", "sample in.npy --logits values"));
    scratch.put(
        "saved.csv",
        "Report\n\nday;price;when\n31.01.2024;1.234,5;2024-01-31 10:00:00+01\n01.02.2024;\"2,5\";\n",
    );
    failures.extend(survives(&scratch, "saved.csv", "cummax saved.csv --input day"));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn damaged_pipelines_and_expressions_end_in_a_result_or_an_error() {
    let scratch = Scratch::new();
    scratch.write("in.arrow", &[visits(6)]);
    let expressions = "op = 'derive', columns = { a = \"case when at % 2 = 0 then x[1] else -round(at / 3, 1) end\", \
        b = \"upper(user) || cast(at ** 2 as varchar) like 'U%'\", c = \"cast('2024-02-03' as timestamp) + interval '90 minutes'\" }";
    let mut failures = Vec::new();
    for steps in [
        &[expressions][..],
        &STATEFUL_STEPS[..4],
        &[STATEFUL_STEPS[0], STATEFUL_STEPS[5]],
        &["op = 'aggregate', by = 'kind', \
        window = { time = 'at', size = 30, slide = 7 }, columns = { n = 'count()', q = 'quantile(at, 0.9)' }"],
    ] {
        scratch.put("job.toml", pipeline_text("source.path = 'in.arrow'", steps));
        failures.extend(survives(&scratch, "job.toml", "run job.toml"));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
