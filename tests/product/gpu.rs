//! The GPU connector without a GPU: the real compilers, and the kernels on the host behind a
//! stand-in runtime. `scripts/test` installs the compilers, and says where in `SORTILEGE_TEST_TOOLS`.

use std::collections::HashSet;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Output};

use sortilege::arrow::array::{ArrayRef, RecordBatch, UInt16Array};
use sortilege::arrow::datatypes::DataType;
use sortilege::arrow::ipc::reader::StreamReader;

use crate::support::*;

const RUNTIMES: [&str; 2] = ["libamdhip64.so.7", "libcuda.so.1"];
const COMPILERS: [&str; 3] = ["libhiprtc.so.7", "libamd_comgr.so.3", "libnvrtc.so.13"];

struct Machine(Scratch);

fn tools() -> PathBuf {
    std::env::var_os("SORTILEGE_TEST_TOOLS").expect("run the tests with scripts/test").into()
}

impl Machine {
    /// With the stand-in under these names.
    fn with(libraries: &[&str]) -> Self {
        let scratch = Scratch::new();
        std::fs::create_dir(scratch.path("lib")).unwrap();
        libraries
            .iter()
            .for_each(|name| symlink(test_library("gpu_runtime"), scratch.path("lib").join(name)).unwrap());
        Self(scratch)
    }

    fn new() -> Self {
        Self::with(&[&RUNTIMES[..], &COMPILERS].concat())
    }

    fn command(&self, arguments: &str, devices: &str) -> Command {
        let mut command = self.0.command(arguments);
        let root = self.0.path("");
        command.envs([("ROCM_PATH", &root), ("CUDA_PATH", &root), ("GPU_LOG", &root.join("log"))]);
        command.env("GPU_CACHE", env!("CARGO_TARGET_TMPDIR")).env("GPU_DEVICES", devices);
        command
    }

    fn log(&self) -> Vec<Vec<String>> {
        let text = std::fs::read_to_string(self.0.path("log")).unwrap_or_default();
        text.lines().map(|line| line.split(' ').map(String::from).collect()).collect()
    }

    /// Demands that every step runs on the device and gives what the CPU gives, and returns that.
    #[track_caller]
    fn same_as_cpu(&self, steps: &[&str], input: &RecordBatch) -> RecordBatch {
        self.0.write("in.arrow", std::slice::from_ref(input));
        self.0.put("job.toml", pipeline_text("on_error = 'null'\nsource.path = 'in.arrow'", steps));
        let plan = String::from_utf8(self.0.ok("explain job.toml --device rocm").stdout).unwrap();
        assert_eq!(plan.matches("runs: on the GPU").count(), steps.len(), "{plan}");
        let output = succeeds(&mut self.command("run job.toml --device rocm -o -", "gfx90a:xnack-"));
        let found = whole(StreamReader::try_new(&output.stdout[..], None).unwrap());
        assert!(found == self.0.undisturbed("run job.toml"), "{steps:?}");
        found
    }
}

#[track_caller]
fn succeeds(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    output
}

#[track_caller]
fn fails(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{}", stderr(&output));
    stderr(&output)
}

fn singles(rows: impl IntoIterator<Item: IntoIterator<Item = f64>>) -> ArrayRef {
    list_of(&lists(rows), DataType::Float32)
}

#[test]
fn the_real_compilers_build_the_kernels_and_refuse_what_they_do_not_know() {
    let machine = Machine::with(&RUNTIMES);
    let libraries = std::env::join_paths([tools().join("lib"), tools().join("nvidia/cu13/lib")]).unwrap();
    let command = |device, devices| {
        let mut command = machine.command(&format!("poisson --rows 0 --rate 1 --device {device}"), devices);
        command.env("LD_LIBRARY_PATH", &libraries);
        command
    };
    succeeds(&mut command("rocm", "gfx90a:sramecc+:xnack-,gfx942,gfx1100"));
    succeeds(&mut command("cuda", "sm_90"));
    assert_contains(
        &fails(&mut command("rocm", "gfx9999")),
        &["cannot use device rocm", "architecture, gfx9999"],
    );
    assert_contains(
        &fails(&mut command("cuda", "sm_21")),
        &["cannot use device cuda", "architecture, sm_21"],
    );
}

#[test]
fn a_missing_runtime_or_device_is_an_error_even_if_no_step_needs_it() {
    let machine = Machine::with(&[]);
    let job = "uniform --rows 1 --seed 1 -o out.csv --device rocm";
    if !std::fs::exists("/dev/kfd").unwrap() {
        assert_contains(
            &fails(machine.0.command(job).env("ROCM_PATH", tools())),
            &["cannot use device rocm", "finds no device"],
        );
        let report = succeeds(machine.0.command("doctor").env("ROCM_PATH", tools()));
        assert_contains(
            &String::from_utf8_lossy(&report.stdout),
            &["cpu: ", "rocm: none, as the runtime finds no device"],
        );
    }
    if !std::fs::exists("/opt/rocm").unwrap() {
        assert_contains(
            &fails(&mut machine.command(job, "")),
            &["libamdhip64.so cannot be loaded", "ROCM_PATH"],
        );
        assert_contains(
            &fails(&mut Machine::with(&RUNTIMES).command(job, "gfx90a")),
            &["libhiprtc.so cannot be loaded"],
        );
    }
    assert_contains(&fails(&mut Machine::new().command("doctor --device cuda", "")), &["finds no device"]);
    assert_eq!(machine.0.list(""), ["lib"]);
}

#[test]
fn the_self_test_passes_on_both_runtimes_and_catches_other_arithmetic() {
    let machine = Machine::new();
    for (device, devices, listed) in [
        ("rocm", "gfx90a,gfx1100", "rocm 1: Stand-in (gfx1100)"),
        ("cuda", "sm_90", "cuda 0: Stand-in (sm_90)"),
    ] {
        let report = succeeds(&mut machine.command(&format!("doctor --device {device}"), devices));
        assert_contains(&String::from_utf8_lossy(&report.stdout), &[listed, "gives the CPU's bits"]);
    }
    assert_contains(
        &fails(machine.command("doctor --device rocm", "gfx90a").env("GPU_FUSES", "1")),
        &["differs from the CPU's"],
    );
}

#[test]
fn edges_extremes_and_bad_rows_have_the_bits_of_the_cpu() {
    let machine = Machine::new();
    let below_one = 1f64.next_down();
    let masked: Vec<_> =
        (0..60).map(|class| if class % 4 == 1 { f64::from(class) / 20.0 } else { -INF }).collect();
    let edges = numbers(
        &run(&["op = 'softmax_cdf', logits = 'x'"], &table([("x", singles([masked.clone()]))]))["softmax_cdf"],
    );
    let rows = [
        (vec![-22.0, 0.0], vec![1e-10]),
        (vec![0.0, -22.0], vec![1.0 - 1e-10]),
        (vec![-INF, 0.7], vec![0.0]),
        (vec![0.7, -INF], vec![below_one, 1.0]),
        (vec![2000.0; 6], vec![0.0, 0.99]),
        (vec![-2000.0; 6], vec![0.5]),
        (vec![NAN, 1.0], vec![0.5]),
        (vec![-INF, -INF], vec![0.5]),
        (vec![], vec![0.5]),
        (vec![1.0, INF], vec![]),
        (vec![7.5, 7.5, 1.0, -0.0, 1e-42], vec![0.3, 0.6]),
        (vec![-600.0, -95.0, 0.0], vec![0.0, 1e-100]),
        (masked, edges),
    ];
    let input = table([("x", singles(rows.clone().map(|row| row.0))), ("u", lists(rows.map(|row| row.1)))]);
    for temperature in [1.0, 0.5, 0.0, 1e-310, 1e300] {
        let settings = format!("logits = 'x', temperature = {temperature:e}");
        let steps = [
            format!("op = 'sample', {settings}, uniforms = 'u', logprob = 'logprob', counts = 'counts'"),
            format!("op = 'softmax_cdf', {settings}"),
            format!("op = 'softmax_cdf', {settings}, dtype = 'float32', output = 'single'"),
            "op = 'multinomial', cdf = 'softmax_cdf', uniforms = 'u'".into(),
            "op = 'multinomial', cdf = 'x', output = 'raw'".into(),
        ];
        let found = machine.same_as_cpu(&steps.each_ref().map(String::as_str), &input);
        assert_eq!(found["sample"].null_count(), 4);
        if temperature == 1.0 {
            assert_eq!(numbers(&found["sample"])[..8], [0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 5.0, 3.0]);
        }
    }
}

#[test]
fn every_type_and_layout_has_the_bits_of_the_cpu() {
    let machine = Machine::new();
    let mut noise = Noise(5);
    // Every float16 and bfloat16, in rows of eight.
    let codes = || UInt16Array::from_iter_values(0..=u16::MAX);
    let halves = sortilege::arrow::array::Float16Array::new(codes().into_parts().1.into_inner().into(), None);
    for (values, encoding) in [
        (std::sync::Arc::new(halves) as ArrayRef, ""),
        (std::sync::Arc::new(codes()), ", encoding = 'bfloat16'"),
    ] {
        machine
            .same_as_cpu(&[&format!("op = 'softmax_cdf', logits = 'x'{encoding}")], &tensors(values, &[8]));
    }
    let equal = |classes, data_type| tensors(typed(&floats(vec![1.0; classes]), data_type), &[classes]);
    let drawn =
        machine.same_as_cpu(&["op = 'sample', logits = 'x', draws = 4000"], &equal(8192, DataType::Float16));
    assert!(
        (1850..2150).contains(&numbers(&drawn["sample"]).iter().filter(|&&class| class >= 4096.0).count())
    );
    machine.same_as_cpu(
        &["op = 'sample', logits = 'x', draws = 2, logprob = 'p'"],
        &tensors(floats(noise.logits(6000)), &[3, 40]),
    );
    let mut column = || floats((0..900).map(|_| Some(noise.uniform()).filter(|&value| value > 0.2)));
    let wide = table([("a", column()), ("b", column()), ("c", column())]);
    machine.same_as_cpu(
        &["op = 'sample', logits = ['a', 'b', 'c'], labels = true", "op = 'multinomial', cdf = ['a', 'b']"],
        &wide,
    );
    for rate in ["0", "3e-19", "10", "499.9", "2e6"] {
        machine.same_as_cpu(&[&format!("op = 'poisson', rate = {rate}, draws = 11")], &wide.slice(0, 200));
    }
}

#[test]
fn long_float32_cdfs_have_the_bits_of_the_cpu() {
    let mut noise = Noise(6);
    let mut rows = [512, 513, 1024, 1500, 5000, 700].map(|classes| noise.logits(classes));
    rows[3][..600].fill(-INF);
    rows[4][2000] = 400.0;
    rows[5][3] = NAN;
    let steps = [
        "op = 'softmax_cdf', logits = 'x', dtype = 'float32', temperature = 0.7",
        "op = 'softmax_cdf', logits = 'x', dtype = 'float32', normalize = false, output = 'sums'",
    ];
    let found = Machine::new().same_as_cpu(&steps, &table([("x", singles(rows))]));
    assert_eq!(found["sums"].null_count(), 1);
}

#[test]
fn a_row_of_more_than_two_to_the_24_classes_is_drawn_from() {
    let logits = (0..(1 << 24) + 3).map(|class| if class == (1 << 24) + 2 { 0.0 } else { -INF });
    let found =
        Machine::new().same_as_cpu(&["op = 'sample', logits = 'x'"], &table([("x", singles([logits]))]));
    assert_eq!(numbers(&found["sample"]), [16_777_218.0]);
}

#[test]
fn tasks_are_spread_over_devices_and_streams_in_bounded_memory() {
    let machine = Machine::new();
    machine.0.write(
        "in.arrow",
        &[tensors(typed(&floats(Noise(1).logits(4_000_000)), DataType::Float32), &[2000])],
    );
    let steps = [
        "op = 'sample', logits = 'x'",
        "op = 'sample', logits = 'x', top_k = 5, output = 'top'",
        "op = 'cummax', input = 'sample'",
    ];
    machine
        .0
        .put("job.toml", pipeline_text("source.path = 'in.arrow'\nsink.columns = ['cummax', 'top']", &steps));
    let plan = String::from_utf8(machine.0.ok("explain job.toml --device rocm").stdout).unwrap();
    assert!(plan.contains("device: rocm and cpu") && plan.matches("on the GPU").count() == 1, "{plan}");
    let job = "run job.toml --device rocm --workers 2 --batch-rows 20 -o out/ --format arrows --checkpoint saved --checkpoint-every 5ms";
    succeeds(&mut machine.command(job, "gfx90a,gfx90a"));
    assert!(machine.0.read_parts("out") == machine.0.undisturbed("run job.toml"));

    let log = machine.log();
    let distinct = |at: usize| {
        log.iter().filter(|line| line[0] == "launch").map(|line| &line[at]).collect::<HashSet<_>>().len()
    };
    assert!(distinct(1) == 2 && (3..=12).contains(&distinct(2)));
    let allocated: usize =
        log.iter().filter(|line| line[0] == "allocate").map(|line| line[1].parse::<usize>().unwrap()).sum();
    assert!(allocated < distinct(2) << 20, "{allocated}");
}

#[test]
fn a_failure_of_any_call_is_named_and_leaves_no_output() {
    let machine = Machine::new();
    machine.0.write("in.arrow", &[visits(400)]);
    let starting = "hipInit hipGetDeviceCount hipDeviceGet hipDeviceGetName hipGetDevicePropertiesR0600 hipGetDevice hipSetDevice \
        hipModuleLoadData hipModuleGetFunction hiprtcCreateProgram hiprtcGetCodeSize hiprtcGetCode \
        hipStreamCreateWithFlags hipEventCreateWithFlags hipMalloc hipHostMalloc";
    let working = "hipSetDevice hipMemcpyHtoDAsync hipModuleLaunchKernel hipMemcpyDtoHAsync hipEventRecord hipEventSynchronize";
    let failing = |call: &str, n: usize| {
        let mut command = machine
            .command("sample in.arrow --logits x --batch-rows 10 --device rocm -o out.arrow", "gfx90a");
        fails(command.env("GPU_FAILS", format!("{call}:{n}")))
    };
    for (calls, n) in [(starting, 1), (working, 7)] {
        for call in calls.split_whitespace() {
            assert_contains(
                &failing(call, n),
                &[
                    "rocm",
                    &format!(
                        "{call} gave {}",
                        if call.contains("rtc") { "error" } else { "hipErrorLaunchFailure" }
                    ),
                ],
            );
        }
    }
    assert_contains(&failing("hiprtcCompileProgram", 1), &["do not compile for gfx90a", "error: something"]);
    assert_eq!(machine.0.list(""), ["in.arrow", "lib", "log"]);
}

#[test]
fn a_compiler_that_is_too_new_for_the_driver_is_passed_over() {
    let machine = Machine::with(&["libcuda.so.1"]);
    let call = || {
        let mut command = machine.command("poisson --rows 9 --rate 1 --seed 1 --device cuda", "sm_90");
        command.env("GPU_DRIVER", "12080");
        command
    };
    symlink(tools().join("nvidia/cu13/lib/libnvrtc.so.13"), machine.0.path("lib/libnvrtc.so.13")).unwrap();
    assert_contains(&fails(&mut call()), &["CUDA 12", "install nvrtc 12"]);
    symlink(test_library("gpu_runtime"), machine.0.path("lib/libnvrtc.so.12")).unwrap();
    succeeds(&mut call());
}

#[test]
fn a_runtime_that_the_process_has_loaded_is_the_one_that_is_used() {
    let machine = Machine::with(&[]);
    let bundle = Machine::with(&COMPILERS);
    let bundled = bundle.0.path("lib/libamdhip64.so");
    std::fs::copy(test_library("gpu_runtime"), &bundled).unwrap();
    succeeds(
        machine
            .command("poisson --rows 9 --rate 1 --seed 1 --device rocm", "gfx90a")
            .env("LD_PRELOAD", bundled),
    );
}
