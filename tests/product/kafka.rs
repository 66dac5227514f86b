//! `kafka://` paths, against librdkafka's mock cluster.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use sortilege::connectors::rdkafka::consumer::{BaseConsumer, Consumer};
use sortilege::connectors::rdkafka::mocking::MockCluster;
use sortilege::connectors::rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use sortilege::connectors::rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::support::*;

const PARTITIONS: i32 = 3;

struct Broker {
    cluster: MockCluster<'static, DefaultProducerContext>,
    scratch: Scratch,
}

impl Broker {
    fn start() -> Self {
        let cluster = MockCluster::new(1).unwrap();
        ["in", "out"].iter().for_each(|topic| cluster.create_topic(topic, PARTITIONS, 1).unwrap());
        Self { cluster, scratch: Scratch::new() }
    }

    fn url(&self, topic: &str) -> String {
        format!("kafka://{}/{topic}", self.cluster.bootstrap_servers())
    }

    fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", self.cluster.bootstrap_servers()).clone()
    }

    /// To the partitions in turn.
    fn send(&self, messages: impl IntoIterator<Item: AsRef<str>>) {
        self.send_to("in", messages);
    }

    fn send_to(&self, topic: &str, messages: impl IntoIterator<Item: AsRef<str>>) {
        let producer: BaseProducer = self.config().create().unwrap();
        for (partition, message) in (0..PARTITIONS).cycle().zip(messages) {
            producer
                .send(BaseRecord::<(), _>::to(topic).partition(partition).payload(message.as_ref()))
                .unwrap();
        }
        producer.flush(Duration::from_secs(60)).unwrap();
    }

    fn listen(&self) -> BaseConsumer {
        let consumer: BaseConsumer =
            self.config().set("group.id", "test").set("fetch.wait.max.ms", "20").create().unwrap();
        let mut list = TopicPartitionList::new();
        (0..PARTITIONS)
            .for_each(|partition| list.add_partition_offset("out", partition, Offset::Beginning).unwrap());
        consumer.assign(&list).map(|()| consumer).unwrap()
    }
}

fn numbered(numbers: std::ops::Range<i64>) -> impl Iterator<Item = String> {
    numbers.map(|n| format!("{{\"n\": {n},\n \"x\": [0, 1.5, {}]}}", n % 3))
}

/// Reads until there is a draw for `count` numbers. A number that comes again must have the same.
fn hear(consumer: &BaseConsumer, draws: &mut BTreeMap<i64, f64>, count: usize) {
    wait_until("all rows have come", || {
        while let Some(event) = consumer.poll(Duration::ZERO) {
            let Ok(message) = event else { continue };
            let row: serde_json::Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
            let draw = row["uniform"].as_f64().unwrap();
            assert_eq!(*draws.entry(row["n"].as_i64().unwrap()).or_insert(draw), draw);
        }
        draws.len() == count
    });
}

/// Runs the named test in a process of its own, unless this is that process. To go down, the mock
/// closes its port and binds it again, and aborts if a child that another test is starting holds it.
fn ran_alone(test: &str) -> bool {
    const ALONE: &str = "SORTILEGE_TEST_ALONE";
    if std::env::var_os(ALONE).is_some() {
        return false;
    }
    let mut own = Command::new(std::env::current_exe().unwrap());
    let output = own.args(["--exact", &format!("kafka::{test}")]).env(ALONE, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}{}", stderr(&output));
    true
}

#[test]
fn every_row_arrives_with_its_one_draw_through_kills_and_outages() {
    if ran_alone("every_row_arrives_with_its_one_draw_through_kills_and_outages") {
        return;
    }
    let broker = Broker::start();
    let mut draws = BTreeMap::new();
    let job = format!(
        "uniform {} -o {} --checkpoint saved --kafka reconnect.backoff.max.ms=100",
        broker.url("in"),
        broker.url("out")
    );
    let start = |more: &str| Running::start(&mut broker.scratch.command(&format!("{job} {more}")));
    let consumer = broker.listen();
    broker.send(numbered(0..300));

    // Killed before any checkpoint but the first, so the next run replays all.
    let first = start("--checkpoint-every 1h --workers 1");
    hear(&consumer, &mut draws, 300);
    drop(first);
    let mut second = start("--checkpoint-every 10ms --workers 3 --batch-rows 7");
    broker.send(numbered(300..400));
    hear(&consumer, &mut draws, 400);

    broker.send(numbered(400..500));
    broker.cluster.broker_down(1).unwrap();
    std::thread::sleep(Duration::from_millis(700));
    broker.cluster.broker_up(1).unwrap();
    broker.send(numbered(500..600));
    hear(&consumer, &mut draws, 600);
    assert!(!second.has_ended());
    drop(second);

    broker.send(numbered(600..700));
    let third = start("");
    hear(&consumer, &mut draws, 700);
    third.signal(libc::SIGTERM);
    let messages = third.end().1;
    assert!(!messages.contains("resuming after 0 rows"), "{messages}");

    // The identity of a row is its partition and offset.
    let seed = messages.split_whitespace().nth(1).unwrap();
    broker.scratch.ok(&format!("filter {}?until=end --where true -o all.arrow", broker.url("in")));
    let batch = broker
        .scratch
        .undisturbed(&format!("uniform all.arrow --key kafka_partition,kafka_offset --seed {seed}"));
    let expected = numbers(&batch["n"]).into_iter().map(|n| n as i64).zip(numbers(&batch["uniform"]));
    assert_eq!(draws, expected.collect());
}

#[test]
fn parts_hold_each_message_once_and_scans_carry_on_after_a_kill() {
    let broker = Broker::start();
    let job = format!(
        "cumsum {} --input n --by kafka_partition -o out/ --checkpoint saved --checkpoint-every 5ms",
        broker.url("in")
    );
    let scratch = &broker.scratch;
    for end in [90, 180, 270] {
        broker.send(numbered(end - 90..end));
        let _killed = Running::start(&mut scratch.command(&job));
        wait_until("the rows are in parts", || {
            scratch.path("out/part-00000000.parquet").exists()
                && scratch.read_parts("out").num_rows() as i64 >= end
        });
    }
    scratch.ok("uniform --rows 1 -o other/");
    assert_contains(
        &scratch.fails(&job.replace("out/", "other/ --overwrite"), 2),
        &["other/", "is missing here"],
    );
    let rows = scratch.read_parts("out");
    let mut sums: Vec<_> = numbers(&rows["n"]).into_iter().zip(numbers(&rows["cumsum"])).collect();
    sums.sort_by(|a, b| a.0.total_cmp(&b.0));
    assert_eq!(
        sums,
        (0..270).map(|n| (f64::from(n), (n % 3..=n).step_by(3).map(f64::from).sum())).collect::<Vec<_>>()
    );
}

#[test]
fn arrow_messages_keep_their_types_and_large_batches_are_divided() {
    let broker = Broker::start();
    broker.cluster.create_topic("one", 1, 1).unwrap();
    let scratch = &broker.scratch;
    let rows = visits(30_000);
    scratch.write("in.arrow", std::slice::from_ref(&rows));
    scratch.ok(&format!(
        "filter in.arrow --where true -o {} --format arrows --kafka compression.type=zstd",
        broker.url("one")
    ));
    let back = scratch
        .undisturbed(&format!("filter {}?until=end --input-format arrows --where true", broker.url("one")));
    assert!(back.columns()[..5] == *rows.columns());
    assert_eq!(names(&back)[5..], ["kafka_partition", "kafka_offset", "kafka_row"]);
    assert!(numbers(&back["kafka_offset"])[29_999] > 0.0);
}

#[test]
fn until_end_stops_where_the_topic_ended_at_the_start() {
    let broker = Broker::start();
    broker.send(numbered(0..30));
    let collected = sortilege::connectors::Collect::default();
    let job = sortilege::Pipeline::new()
        .read([format!("{}?until=end", broker.url("in"))])
        .sink(collected)
        .check()
        .unwrap();
    broker.send(numbered(30..90));
    assert_eq!(job.run(&sortilege::RunOptions::default()).unwrap().rows_read, 30);
}

#[test]
fn a_bookmark_knows_its_cluster_and_one_of_format_1_still_serves() {
    let brokers = [Broker::start(), Broker::start()];
    let open = |broker: &Broker| {
        let path = format!("{}?until=end", broker.url("in")).into();
        sortilege::connectors::open_source(&[path], &Default::default()).unwrap()
    };
    brokers.iter().for_each(|broker| broker.send(numbered(0..30)));
    let bookmark = open(&brokers[0]).bookmark(0);
    assert_contains(
        &open(&brokers[1]).seek(&bookmark).unwrap_err().to_string(),
        &["the checkpoint is for cluster"],
    );
    let source = open(&brokers[0]);
    source.seek(br#"{"0":4,"1":10,"2":0}"#).unwrap();
    assert_eq!(sortilege::engine::read_all(source.as_ref()).unwrap().num_rows(), 16);
}

#[test]
fn a_failed_login_gives_its_cause() {
    let broker = Broker::start();
    let login = [
        "security.protocol=sasl_plaintext",
        "sasl.mechanism=PLAIN",
        "sasl.username=me",
        "sasl.password=hunter2",
    ];
    let message =
        broker.scratch.fails(&format!("uniform {} --kafka {}", broker.url("in"), login.join(" --kafka ")), 1);
    assert!(message.contains("SASL") && !message.contains("hunter2"), "{message}");
}

#[test]
fn a_message_that_does_not_fit_is_named_or_gives_nulls() {
    let broker = Broker::start();
    broker.send([" \u{feff}{\"n\": 1}", r#"{"n": 2.5, "note": "a"}"#, "not JSON"]);
    let scratch = &broker.scratch;
    let job = format!("cummax {}?until=end --input n", broker.url("in"));
    assert_contains(
        &scratch.fails(&format!("{job} --types n=float64"), 1),
        &["partition 2, offset 0", "not one JSON object"],
    );
    for (more, expected) in [("", 1.0), ("--types n=float64", 3.5)] {
        let rows = scratch.undisturbed(&format!("{job} --on-error null {more}"));
        assert_eq!(
            (rows.num_rows(), numbers(&rows["n"]).into_iter().filter(|n| n.is_finite()).sum()),
            (3, expected)
        );
    }
}

#[test]
fn wrong_settings_and_lost_deliveries_are_errors() {
    if ran_alone("wrong_settings_and_lost_deliveries_are_errors") {
        return;
    }
    let broker = Broker::start();
    let scratch = &broker.scratch;
    let url = broker.url("out");
    let message =
        scratch.fails(&format!("uniform --rows 1 --seed 1 -o {url} --kafka sasl.pasword=hunter2"), 2);
    assert!(message.contains("sasl.pasword") && !message.contains("hunter2"), "{message}");
    assert_contains(&scratch.fails(&format!("uniform {url}?untill=end"), 2), &["did you mean `until=end`"]);
    assert_contains(
        &scratch.fails(&format!("uniform {url}?until=end"), 1),
        &["no message to take its columns from"],
    );

    let endless =
        format!("uniform --rows {} --batch-rows 1 -o {url} --kafka message.timeout.ms=500", i64::MAX);
    let run = Running::start(&mut scratch.command(&endless));
    let consumer = broker.listen();
    wait_until("it writes", || consumer.poll(Duration::ZERO).is_some());
    broker.cluster.broker_down(1).unwrap();
    let (status, message) = run.end();
    assert_eq!(status, Some(1));
    assert_contains(&message, &["cannot write", &url, "timed out"]);
}

#[test]
fn a_row_waits_until_every_partition_of_its_table_has_passed_its_time() {
    let broker = Broker::start();
    let change =
        |offer: &str, since: i64| format!("{{\"offer\": {offer}, \"w\": {since}, \"since\": {since}}}");
    broker.send([change("7", 1), change("7", 4), change("null", 2)]);
    let types = "types = { offer = 'int64', w = 'float64', since = 'int64' }";
    let table = format!(
        "source.rows = 3\ntable.t = {{ path = '{}', label = 'offer', time = 'since', {types} }}",
        broker.url("in")
    );
    let steps = [
        "op = 'derive', columns = { wanted = '7' }",
        "op = 'lookup', table = 't', match = 'wanted', as_of = '1 + 2 * row'",
    ];
    broker.scratch.put("job.toml", pipeline_text(&table, &steps));
    let mut job = Running::start(&mut broker.scratch.command("run job.toml -o out.arrow"));
    broker.send([change("7", 3), change("null", 9), change("null", 9)]);
    std::thread::sleep(Duration::from_millis(500));
    assert!(!job.has_ended());
    broker.send([change("7", 5)]);
    broker.send([change("7", 6)]);
    job.succeeds();
    assert_eq!(numbers(&broker.scratch.read("out.arrow")["w"]), [1.0, 3.0, 5.0]);
}

/// At each time offer 7 gets that time as its weight, and offer 8 comes or goes.
fn changes(times: std::ops::Range<i64>) -> impl Iterator<Item = String> {
    let change = |offer, time: i64, gone| {
        format!("{{\"offer\": {offer}, \"w\": {time}, \"since\": {time}, \"gone\": {gone}}}")
    };
    times
        .flat_map(move |time| [change(7, time, false), change(8, time, time % 2 == 1), change(9, time, true)])
}

fn job_with_lateness(broker: &Broker, top: &str) -> String {
    format!(
        "{top}\non_error = 'null'\n[table.t]\npath = '{}'\nlabel = 'offer'\ntime = 'since'\ndeleted = 'gone'\nlateness = 10
        types = {{ offer = 'int64', w = 'float64', since = 'int64', gone = 'boolean' }}
        [[step]]\nop = 'lookup'\ntable = 't'\nmatch = 'wanted'\nas_of = 'at'",
        broker.url("in")
    )
}

#[test]
fn a_table_forgets_only_what_is_past_its_lateness() {
    let broker = Broker::start();
    broker.send(changes(0..300));
    let request = |at| table([("wanted", integers([7, 8, 9])), ("at", integers([at; 3]))]);
    let pipeline: sortilege::Pipeline = job_with_lateness(&broker, "").parse().unwrap();
    let mut prepared = pipeline.prepare(&request(0).schema()).unwrap();
    let mut weights = |at| prepared.process(&request(at)).map(|answer| texts(&answer["w"]));
    let expected = |at: i64| texts(&floats([Some(at as f64), (at % 2 == 0).then_some(at as f64), None]));
    for at in [100, 0, 290, 285, 290] {
        assert_eq!(weights(at).unwrap(), expected(at));
    }
    broker.send(changes(300..600));
    wait_until("it has forgotten", || weights(279).is_err());
    assert_contains(&weights(100).unwrap_err().to_string(), &["`lateness` of table `t`", "row "]);
    for at in (280..300).chain([590, 581, 580]) {
        assert_eq!(weights(at).unwrap(), expected(at));
    }
}

#[test]
fn a_stream_ends_at_a_row_whose_time_is_forgotten() {
    let broker = Broker::start();
    let source = format!(
        "source = {{ path = '{}', types = {{ wanted = 'int64', at = 'int64' }} }}",
        broker.url("out")
    );
    broker.scratch.put("job.toml", job_with_lateness(&broker, &source));
    let arguments = "run job.toml -o out/ --checkpoint saved --checkpoint-every 50ms";
    let mut job = Running::start(&mut broker.scratch.command(arguments));
    let mut time = 0;
    wait_until("it has forgotten", || {
        broker.send(changes(time..time + 100));
        broker.send_to("out", [50, 5].map(|at| format!("{{\"wanted\": 7, \"at\": {at}}}")));
        time += 100;
        job.has_ended()
    });
    let (status, message) = job.end();
    assert_eq!(status, Some(1));
    assert_contains(&message, &["`lateness` of table `t`"]);
}
