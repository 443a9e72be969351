//! Lays a release binary out so that it starts sooner and less of it is resident. Where the linker cannot, nothing changes.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

/// The functions that `lockstep build` calls, and those that the controllers do.
const HOT_FUNCTIONS: [&str; 2] = ["src/build_functions.txt", "src/hot_functions.txt"];

fn main() -> io::Result<()> {
    for list in HOT_FUNCTIONS {
        println!("cargo::rerun-if-changed={list}");
    }
    let is_native = variable("HOST") == variable("TARGET");
    if variable("PROFILE") != "release" || variable("CARGO_CFG_TARGET_OS") != "linux" || !is_native {
        return Ok(());
    }
    let folder = Path::new(&variable("OUT_DIR")).to_owned();
    let script = folder.join("hot.ld");
    fs::write(&script, linker_script()?)?;
    let arguments = [
        format!("-T{}", script.display()),
        // The loader reads every relocation, and packed they take far fewer pages.
        "-Wl,-z,pack-relative-relocs".into(),
        // With the unwinder inside, there is one library fewer to load at every start.
        "-Wl,--whole-archive,-lgcc_eh,--no-whole-archive".into(),
    ];
    for argument in arguments {
        if works(&argument, &folder)? {
            println!("cargo::rustc-link-arg-bins={argument}");
        }
    }
    Ok(())
}

/// Linux maps code 64 KiB at a time, so scattered functions would bring most of the binary with them.
/// The listed instances come first. The others of those names follow, in case the hashes have changed.
fn linker_script() -> io::Result<String> {
    let sections = |start: &str| format!("  .text.{start}* .text.unlikely.{start}*\n");
    let (mut called, mut namesakes) = (String::new(), String::new());
    for list in HOT_FUNCTIONS {
        let (mut instances, mut others) = (String::new(), String::new());
        for line in
            fs::read_to_string(list)?.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
        {
            let (start, hashes) = line.split_once(' ').unwrap_or((line, ""));
            instances.extend(hashes.split(' ').map(|hash| sections(&format!("{start}{hash}"))));
            others += &sections(start);
        }
        called += &format!("*(\n{instances}) ");
        namesakes += &format!("*(\n{others}) ");
    }
    Ok(format!("SECTIONS {{ .text.hot : {{ {called}{namesakes}}} }} INSERT BEFORE .text;\n"))
}

/// Whether a program that is linked as ours will be, and with this argument too, runs and unwinds.
fn works(argument: &str, folder: &Path) -> io::Result<bool> {
    let (source, program) = (folder.join("probe.rs"), folder.join("probe"));
    fs::write(&source, "fn main() { std::panic::catch_unwind(|| panic!()).unwrap_err(); }")?;
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg(format!("-Clink-arg={argument}")).arg(source).arg("-o").arg(&program);
    let succeeds = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    Ok(succeeds(&mut rustc) && succeeds(&mut Command::new(program)))
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
