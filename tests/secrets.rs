//! No output has a credential of the application under test, and replay files (scenarios that reproduce a failing run)
//! still run after redaction.

use crate::support::command::{
    BINARY, CommandOutput, Project, get_findings, resolve_repository_path, run_command,
};

/// Sends its credentials to the model, then crashes and prints them in several encodings.
const APPLICATION: &str = r#"
import html, json, os, sys, urllib.parse, urllib.request
password, token = os.environ["DB_PASSWORD"], os.environ["UPSTREAM"]
assert len(token) == 17 and "$" not in token, "unexpanded token"
assert password == 'Qz7"<w>&Jx 91', "wrong password"
assert sys.argv[2] == password, "wrong argument"
dotenv = open("../.env.local").read()
messages = [{"role": "system", "content": "Use " + dotenv}, {"role": "user", "content": sys.argv[1] + password}]
body = json.dumps({"model": "mock", "messages": messages}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"}), timeout=9).read()
print(json.dumps(password), html.escape(password), urllib.parse.quote_plus(password), file=sys.stderr)
print("-" * 294 + token, urllib.parse.urlparse(os.environ["DATABASE_URL"]).password, file=sys.stderr)
print(urllib.parse.urlparse(os.environ["DATABASE_URL"]).password, dotenv, file=sys.stderr)
raise RuntimeError(f"mode {os.environ['MODE']} with {os.environ['MAX_TOKENS']} tokens: {password}")
"#;
const SCENARIO: &str = r#"
target:
  command: [python3, app.py, "{input}", 'Qz7"<w>&Jx 91']
  dir: ../app
  env:
    MODE: broken
    MAX_TOKENS: "500"
    DB_PASSWORD: 'Qz7"<w>&Jx 91'
    DATABASE_URL: postgres://app:Ur1Pass77@localhost/app
    UPSTREAM: ${SERVICE_TOKEN}
    ADMIN_PASSWORD: crash
"#;
const DOTENV: &str = "SIGNING_KEY=\"Ln1-first-line\nLn2-second-line\"\nSMTP_PASS=It's two$words\nMAIL_SECRET=Dt9abc # comment\n\
    SLACK_WEBHOOK_URL=https://hooks.test/T0/B0/WbhkEFGHijkl\nSENTRY_DSN=https://dsnkeyletters@ingest.test/1\n";
const TOKEN: &str = "Vb5nT0kenValue8Hq";
const SECRET_FRAGMENTS: [&str; 10] =
    ["Qz7", "Jx 91", "Ur1Pass", "Vb5n", "Ln1-", "Ln2-", "two$words", "Dt9abc", "Wbhk", "dsnkey"];
const REPLAY_PATH: &str = ".stormlab/app-crash.yaml";

fn create_project() -> Project {
    Project::new()
        .with_file("app/app.py", APPLICATION)
        .with_file("scenarios/app.yaml", SCENARIO)
        .with_file(".env.local", DOTENV)
}

fn run_with_token(project: &Project, line: &str) -> CommandOutput {
    project.run_shell(&format!("export SERVICE_TOKEN={TOKEN}; {line}"))
}

#[track_caller]
fn assert_no_secret(text: &str) {
    for fragment in SECRET_FRAGMENTS {
        assert!(!text.contains(fragment), "{fragment} is in {text}");
    }
}

#[test]
fn no_output_has_a_credential_and_the_replay_reproduces_the_finding() {
    let project = create_project();
    for (line, expected_code) in [
        (
            "GITHUB_ACTIONS=true stormlab test --seeds 1 --shard 1/1 --json 1.json --junit 1.xml --html 1.html",
            1,
        ),
        ("stormlab merge 1.json --json 2.json", 1),
        ("stormlab replay .stormlab/app-crash.yaml --trace trace.json", 1),
    ] {
        let output = run_with_token(&project, line);
        assert_eq!(output.code, expected_code, "{output:#?}");
        assert!(
            output.stdout.contains("mode broken with 500 tokens: [redacted DB_PASSWORD]"),
            "{}",
            output.stdout
        );
        assert_no_secret(&(output.stdout + &output.stderr));
        assert_no_secret(&project.read(REPLAY_PATH));
    }
    for name in ["1.json", "1.xml", "1.html", "2.json", "trace.json"] {
        assert!(project.read(name).contains("[redacted DB_PASSWORD]"), "{name}");
        assert_no_secret(&project.read(name));
    }
    let report: serde_json::Value = serde_json::from_str(&project.read("2.json")).unwrap();
    assert_eq!(get_findings(&report["scenarios"][0])[0]["check"], "crash");
    assert!(project.read(REPLAY_PATH).contains("${SERVICE_TOKEN}"));
}

#[test]
fn a_replay_without_its_scenario_file_reads_credentials_from_the_environment() {
    let scenario = r#"target: {command: [python3, app.py, "{input}"], env: {DB_PASSWORD: Qz7abcdef}}"#;
    let application = "import os, model\nmodel.ask('hi')\nraise RuntimeError(len(os.environ['DB_PASSWORD']))";
    let client = std::fs::read(resolve_repository_path("tests/fixtures/process/model.py")).unwrap();
    let project = Project::new()
        .with_file("app.yaml", scenario)
        .with_file("app.py", application)
        .with_file("model.py", client);
    assert_eq!(project.run_stormlab(&["test", "app.yaml", "--seed", "0"]).code, 1);
    std::fs::remove_file(project.path("app.yaml")).unwrap();

    let output = project.run_stormlab(&["replay", REPLAY_PATH]);
    assert!(
        output.code == 2 && output.stderr.contains("set the environment variable DB_PASSWORD"),
        "{output:#?}"
    );
    let output =
        run_command(project.command(BINARY).args(["replay", REPLAY_PATH]).env("DB_PASSWORD", "Qz7abcdefgh"));
    assert!(output.code == 1 && output.stdout.contains("RuntimeError: 11"), "{output:#?}");
}

#[test]
fn scenario_text_that_equals_a_credential_is_kept_and_the_replay_needs_no_dotenv_file() {
    let scenario = r#"
target:
  command: [python3, app.py, --password, dsnkeyletters]
  reset: [sh, -c, 'test "$1 $2 $3" = "-U postgres Ur1Pass77"', sh, -U, postgres, Ur1Pass77]
input: Is postgres up?
tools: {query_postgres: {}}
"#;
    let application = "import model, stormlab, sys
def handle(task):
    model.ask(task.input)
    raise RuntimeError(f'query_postgres: login with postgres, key of {len(sys.argv[2])} bytes')
stormlab.main(handle)";
    let client = std::fs::read(resolve_repository_path("tests/fixtures/process/model.py")).unwrap();
    let project = Project::new()
        .with_file("app.yaml", scenario)
        .with_file("app.py", application)
        .with_file("model.py", client)
        .with_file(".env", "POSTGRES_PASSWORD=postgres\nAPI_TOKEN=Ur1Pass77\nAPI_KEY=dsnkeyletters");
    let output = project.run_stormlab(&["test", "app.yaml", "--seed", "0"]);
    for expected in ["query_postgres: login with [redacted POSTGRES_PASSWORD]", "Is postgres up?"] {
        assert!(output.stdout.contains(expected), "{output:#?}");
    }
    let replay = project.read(REPLAY_PATH);
    assert!(replay.contains("- postgres\n") && replay.contains("Is postgres up?"), "{replay}");
    assert_no_secret(&replay);

    std::fs::remove_file(project.path(".env")).unwrap();
    let output = project.run_stormlab(&["replay", REPLAY_PATH]);
    assert!(output.code == 1 && output.stdout.contains("key of 13 bytes"), "{output:#?}");
}

#[test]
fn errors_have_no_credential() {
    let yaml = r#"target: {command: [sh, -c, 'echo $DB_PASSWORD; cat .env >&2; exit 1'], env: {DB_PASSWORD: Qz7abcdef}}"#;
    let project = Project::new()
        .with_file(".env", DOTENV)
        .with_file("failing.yaml", yaml)
        .with_file("unknown_key.yaml", yaml.replace("command", "comand"))
        .with_file("malformed.yaml", yaml.replace("}}", "]"));
    for line in [
        "stormlab test failing.yaml --seed 0",
        "stormlab test unknown_key.yaml",
        "stormlab test malformed.yaml",
        "stormlab replay failing.yaml",
        "stormlab init -- sh -c 'cat .env >&2; exit 1'",
    ] {
        let output = project.run_shell(line);
        assert_ne!(output.code, 0, "{output:#?}");
        let output = output.stdout + &output.stderr;
        assert!(output.contains("[redacted") || output.contains("*****"), "{line}: {output}");
        assert_no_secret(&output);
    }
}

#[test]
fn an_unset_variable_is_an_error_that_names_it() {
    let project = create_project();
    let output = run_command(project.command(BINARY).arg("test").env_remove("SERVICE_TOKEN"));
    assert!(output.code == 2 && output.stderr.contains("SERVICE_TOKEN is not set"), "{output:#?}");
    assert!(output.stderr.contains("app.yaml:10:"), "{output:#?}");
}

#[test]
fn references_expand_and_can_be_escaped() {
    let expand_template = |template: &str| {
        let env = [("VALUE".to_owned(), template.to_owned())].into();
        stormlab::scenario::TargetCommand { env, ..Default::default() }
            .expand_variables()
            .map(|target| target.env["VALUE"].clone())
    };
    assert_eq!(
        expand_template("<${CARGO_PKG_NAME}> $${HOME} $HOME $$").unwrap(),
        "<stormlab> ${HOME} $HOME $$"
    );
    assert!(expand_template("${UNCLOSED").unwrap_err().message.contains("write `$${`"));
}
