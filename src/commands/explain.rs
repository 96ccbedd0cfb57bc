//! `stormlab explain`: describes a check (a property that every run must satisfy) or a defect (a known bug that can be
//! enabled in the bundled agent runtime, to show that a check detects it).

use anyhow::bail;
use stormlab::Check;
use stormlab_runtime::Defect;
use stormlab_sim::suggest_name;

use crate::exit::Exit;
use crate::terminal::print_output;

const LINE_WIDTH: usize = 100;

#[derive(clap::Args)]
pub struct Options {
    /// A check's id or a defect's name
    #[arg(value_name = "CHECK|DEFECT")]
    name: Option<String>,
}

pub fn run(options: &Options) -> anyhow::Result<Exit> {
    let Some(name) = &options.name else {
        print_output("Checks\n");
        for check in Check::ALL {
            print_row(check.id, check.fires_when);
        }
        print_output("\nDefects of the bundled runtime, for --defect\n");
        for defect in Defect::ALL {
            print_row(defect.name(), defect.description());
        }
        return Ok(Exit::Passed);
    };
    if let Ok(check) = Check::find_by_id(name) {
        let detected_defects: Vec<_> = Defect::ALL
            .iter()
            .filter(|defect| defect.check_id() == check.id)
            .map(|defect| defect.name())
            .collect();
        print_output(format_args!("{name}, a check\n"));
        print_row("Reports when", check.fires_when);
        print_row("Ignores", check.ignores);
        print_row("Detects the defects", &detected_defects.join(", "));
    } else if let Ok(defect) = name.parse::<Defect>() {
        print_output(format_args!("{name}, a defect of the bundled runtime\n"));
        print_row("Description", defect.description());
        print_row("Detected by", defect.check_id());
        print_row("Example", &format!("stormlab test --defect {name}"));
    } else {
        let known_names = Check::ALL.iter().map(|check| check.id).chain(Defect::ALL.map(Defect::name));
        bail!("`{name}` is neither a check nor a defect; {}", suggest_name(name, known_names));
    }
    Ok(Exit::Passed)
}

fn print_row(label: &str, text: &str) {
    let (initial_indent, subsequent_indent) = (format!("  {label:22}"), " ".repeat(24));
    let layout = textwrap::Options::new(LINE_WIDTH)
        .initial_indent(&initial_indent)
        .subsequent_indent(&subsequent_indent);
    if !text.is_empty() {
        print_output(format_args!("{}\n", textwrap::fill(text, layout)));
    }
}
