//! Tests the errors and warnings from compiling a workflow plan.

use stormlab_runtime::Defect;

use crate::fake::compile;

#[test]
fn compile_error_has_key_path() {
    let delegation_yaml = "plan: {agent: a}, tools: {a: {delegates: true}, b: {delegates: true}}";
    for (plan, key_path) in [
        ("plan: {sequence: [{agent: a}, {agent: b}]}, agents: {a: {}}", "plan.sequence.1.agent"),
        ("plan: {any: [{parallel: []}]}, agents: {}", "plan.any.0.parallel"),
        ("plan: {supervise: {supervisor: a, workers: []}}, agents: {a: {}}", "plan.supervise.workers"),
        ("plan: {agent: a}, agents: {a: {may_use: [look]}}", "agents.a.may_use.0"),
        (
            &format!("{delegation_yaml}, agents: {{a: {{may_use: [b]}}, b: {{may_use: [a]}}}}"),
            "agents.b.may_use.0",
        ),
        (
            &format!("{delegation_yaml}, agents: {{a: {{may_use: [b], may_reach: []}}, b: {{}}}}"),
            "agents.a.may_use.0",
        ),
        (
            &format!("{delegation_yaml}, agents: {{a: {{may_use: [b], max_turns: 3}}, b: {{max_turns: 3}}}}"),
            "agents.b.max_turns",
        ),
    ] {
        assert_eq!(compile(plan).err().unwrap().key_path.join("."), key_path);
    }
    assert!(
        compile(&format!("{delegation_yaml}, agents: {{a: {{may_use: [a]}}}}, limits: {{depth: 2}}")).is_ok()
    );
}

#[test]
fn writer_before_required_reader_is_a_warning() {
    for (plan, expected_key_paths) in [
        ("sequence: [{agent: writer}, {agent: reader}]", vec!["plan.sequence.0"]),
        ("parallel: [{agent: reader}, {agent: writer}]", vec!["plan.parallel.1"]),
        ("sequence: [{agent: reader}, {agent: writer}]", vec![]),
    ] {
        let declarations =
            "agents: {writer: {may_use: [write]}, reader: {required: true}}, tools: {write: {effect: true}}";
        let runtime = compile(&format!("plan: {{{plan}}}, {declarations}")).unwrap();
        assert_eq!(
            runtime.warnings().iter().map(|warning| warning.key_path.join(".")).collect::<Vec<_>>(),
            expected_key_paths
        );
    }
}

#[test]
fn defects_are_found_by_name() {
    assert_eq!(Defect::ALL.map(|defect| defect.to_string().parse()), Defect::ALL.map(Ok));
    assert!("typo".parse::<Defect>().unwrap_err().to_string().contains("blind-retry"));
}
