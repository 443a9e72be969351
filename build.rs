//! Lays a release binary out so that it starts sooner and less of it is resident. Where the linker cannot, nothing changes.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

/// The starts of the names of the functions that `lockstep build` calls, and of those that every controller does.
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
fn linker_script() -> io::Result<String> {
    let mut groups = String::new();
    for list in HOT_FUNCTIONS {
        let functions = fs::read_to_string(list)?;
        let names = functions.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let sections: String =
            names.map(|name| format!("  .text.{name}* .text.unlikely.{name}*\n")).collect();
        groups += &format!("*(\n{sections}) ");
    }
    Ok(format!("SECTIONS {{ .text.hot : {{ {groups}}} }} INSERT BEFORE .text;\n"))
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
