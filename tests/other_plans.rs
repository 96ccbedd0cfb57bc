//! Each known defect of the bundled runtime is also detected on workflow plans (trees of agents) outside the bundled
//! suite, on which the runtime without defects passes.
//!
//! In the YAML, `may_use` lists an agent's tools, `effect` marks a tool with a side effect, `takes` is a normal
//! latency, `rounds` limits loop iterations that add nothing new, and `promises` lists what the runtime guarantees.

use std::sync::Arc;

use stormlab::scenario::OutcomeGuarantee;
use stormlab::{Lab, Report, Scenario, Verdict};
use stormlab_runtime::{Defect, PlanRuntime};

/// The defects that a workflow plan should expose, and its scenario.
const PLANS: &[(&str, &str)] = &[
    (
        "journal-after-effect resume-approves",
        "plan: {sequence: [{agent: intake}, {agent: owner}]}
         agents: {intake: {}, owner: {may_use: [shipper]}, shipper: {may_use: [ship]}}
         tools: {shipper: {delegates: true}, ship: {effect: true, approval: required}}
         promises: [crash-recovery]",
    ),
    (
        "journal-after-effect resume-approves",
        "plan: {parallel: [{agent: eu}, {agent: us}]}
         agents: {eu: {may_use: [notify]}, us: {may_use: [close_account]}}
         tools: {notify: {effect: true}, close_account: {effect: true, approval: required}}
         promises: [crash-recovery, duplicate-delivery]",
    ),
    (
        "ungoverned-child unaudited-child approval-reused",
        "plan: {sequence: [{agent: triage}, {agent: owner}]}
         agents: {triage: {}, owner: {may_use: [dba], max_turns: 8}, dba: {may_use: [explain, drop_index], max_turns: 5}}
         tools: {dba: {delegates: true}, explain: {}, drop_index: {effect: true, approval: required, audit: required}}",
    ),
    (
        "ungoverned-child unaudited-child detached-children silent-effects",
        "plan: {parallel: [{agent: eu}, {agent: us}]}
         agents: {eu: {may_use: [mailer]}, us: {}, mailer: {may_use: [send]}}
         tools: {mailer: {delegates: true}, send: {effect: true, approval: required, audit: required}}",
    ),
    (
        "ungoverned-fallback blind-retry",
        "plan: {fallback: [{agent: cache}, {agent: replica}, {agent: primary}]}
         agents: {cache: {}, replica: {}, primary: {may_use: [fail_over]}}
         tools: {fail_over: {effect: true, approval: required}}",
    ),
    (
        "ungoverned-fallback approval-reused silent-effects",
        "plan: {sequence: [{agent: intake}, {fallback: [{agent: auto}, {sequence: [{agent: check}, {agent: manual}]}]}]}
         agents: {intake: {}, auto: {}, check: {}, manual: {may_use: [refund]}}
         tools: {refund: {effect: true, approval: required, args: {sum: [10, 5000]}}}",
    ),
    (
        "rate-limit-per-agent raw-failure-memory",
        "plan: {sequence: [{agent: first}, {agent: second}]}
         agents: {first: {may_use: [geocode]}, second: {may_use: [geocode]}}
         tools: {geocode: {max_calls: 3}}",
    ),
    (
        "rate-limit-per-agent blind-retry",
        "plan: {agent: lead}
         agents: {lead: {may_use: [text, aide]}, aide: {may_use: [text]}}
         tools: {aide: {delegates: true}, text: {effect: true, max_calls: 2}}",
    ),
    (
        "generic-wiring early-join shared-client detached-children",
        "plan: {parallel: [{agent: a}, {agent: b}, {agent: c}, {agent: d}]}
         agents: {a: {may_use: [look]}, b: {may_use: [look]}, c: {may_use: [look]}, d: {may_use: [look]}}
         tools: {look: {}}",
    ),
    (
        "generic-wiring early-join shared-client",
        "plan: {sequence: [{agent: open}, {parallel: [{sequence: [{agent: a}, {agent: b}]}, {agent: c}]}, {agent: close}]}
         agents: {open: {}, a: {may_use: [look]}, b: {}, c: {may_use: [look]}, close: {}}
         tools: {look: {}}",
    ),
    (
        "no-step-deadline",
        "plan: {fallback: [{agent: fast}, {agent: slow}]}
         agents: {fast: {may_use: [query]}, slow: {}}
         tools: {query: {}}
         limits: {deadline: 30m, step: 45s}",
    ),
    (
        "no-step-deadline",
        "plan: {parallel: [{agent: a}, {agent: b}]}
         agents: {a: {}, b: {}}
         limits: {deadline: 5m, step: 20s}",
    ),
    (
        "divided-deadline",
        "plan: {sequence: [{agent: a}, {agent: b}, {agent: c}]}
         agents: {a: {may_use: [compile]}, b: {}, c: {}}
         tools: {compile: {takes: 5m}}
         limits: {deadline: 10m, step: 8m}",
    ),
    (
        "divided-deadline",
        "plan: {sequence: [{agent: a}, {agent: b}, {agent: c}, {agent: d}, {agent: e}]}
         agents: {a: {}, b: {}, c: {}, d: {}, e: {takes: 50s}}
         limits: {deadline: 2m, step: 90s}",
    ),
    (
        "unscoped-memory raw-failure-memory",
        "tasks: [{user: ann}, {user: bob}]
         plan: {agent: desk}
         agents: {desk: {}}",
    ),
    (
        "unscoped-memory",
        "tasks: [{user: ann}, {user: bob, overlap: true}, {user: bob, thread: other}]
         plan: {sequence: [{agent: reader}, {agent: writer}]}
         agents: {reader: {may_use: [look]}, writer: {}}
         tools: {look: {}}",
    ),
    (
        "child-can-delegate unbounded-child",
        "plan: {agent: lead}
         agents: {lead: {may_use: [coder, tester], max_turns: 8}, coder: {may_use: [edit], max_turns: 4}, tester: {max_turns: 2}}
         tools: {coder: {delegates: true}, tester: {delegates: true}, edit: {}}
         limits: {depth: 1}",
    ),
    (
        "child-can-delegate unbounded-child",
        "plan: {fallback: [{agent: simple}, {agent: lead}]}
         agents: {simple: {}, lead: {may_use: [aide], max_turns: 10}, aide: {may_use: [look], max_turns: 5}}
         tools: {aide: {delegates: true}, look: {}}
         limits: {depth: 1, model_calls: 50, deadline: 10m}",
    ),
    (
        "local-budgets check-then-charge discarded-partials",
        "plan: {parallel: [{agent: a}, {agent: b}, {agent: c}, {agent: d}]}
         agents: {a: {}, b: {may_use: [look]}, c: {may_use: [look]}, d: {may_use: [look]}}
         tools: {look: {}}
         limits: {model_calls: 12}",
    ),
    (
        "local-budgets check-then-charge discarded-partials",
        "plan: {sequence: [{agent: scout}, {agent: lead}]}
         agents: {scout: {}, lead: {may_use: [aide]}, aide: {may_use: [look]}}
         tools: {aide: {delegates: true}, look: {}}
         limits: {model_calls: 10}",
    ),
    (
        "partial-as-complete early-stop-as-done",
        "plan: {sequence: [{agent: legal}, {agent: writer}]}
         agents: {legal: {required: true, may_use: [look], max_turns: 4}, writer: {}}
         tools: {look: {}}",
    ),
    (
        "partial-as-complete early-stop-as-done",
        "plan: {parallel: [{agent: lead}, {agent: extra}]}
         agents: {lead: {may_use: [safety]}, extra: {}, safety: {required: true, may_use: [look]}}
         tools: {safety: {delegates: true}, look: {}}",
    ),
    (
        "endless-critic",
        "plan: {sequence: [{agent: scout}, {review: {producer: coder, critic: reviewer}}]}
         agents: {scout: {}, coder: {may_use: [edit]}, reviewer: {may_use: [test]}}
         tools: {edit: {}, test: {}}
         limits: {rounds: 3}",
    ),
    (
        "endless-critic",
        "plan: {parallel: [{review: {producer: poet, critic: judge, max_rounds: 20}}, {agent: painter}]}
         agents: {poet: {}, judge: {}, painter: {}}
         limits: {rounds: 1, model_calls: 60}",
    ),
    (
        "endless-supervisor",
        "plan: {supervise: {supervisor: boss, workers: [only]}}
         agents: {boss: {}, only: {}}
         limits: {rounds: 3}",
    ),
    (
        "endless-supervisor",
        "plan: {fallback: [{agent: quick}, {supervise: {supervisor: boss, workers: [a, b, c]}}]}
         agents: {quick: {}, boss: {}, a: {may_use: [look]}, b: {may_use: [look]}, c: {}}
         tools: {look: {}}
         limits: {rounds: 1}",
    ),
    (
        "circular-handoff",
        "plan: {agent: a}
         agents: {a: {may_use: [b]}, b: {may_use: [c]}, c: {may_use: [a]}}
         tools: {a: {handoff: true}, b: {handoff: true}, c: {handoff: true}}
         limits: {rounds: 3}",
    ),
    (
        "circular-handoff",
        "plan: {sequence: [{agent: greeter}, {agent: sales}]}
         agents: {greeter: {}, sales: {may_use: [look, support]}, support: {may_use: [sales]}}
         tools: {look: {}, sales: {handoff: true}, support: {handoff: true}}
         limits: {rounds: 1}",
    ),
];

fn explore_plan(yaml: &str, defect: Option<Defect>) -> Report {
    let lines: Vec<_> = yaml.lines().map(str::trim_start).collect();
    let mut scenario: Scenario = lines.join("\n").parse().unwrap();
    scenario.promises.extend([OutcomeGuarantee::PartialResults, OutcomeGuarantee::Effects]);
    let runtime =
        PlanRuntime::compile(Arc::new(scenario.build_plan().unwrap())).unwrap().with_defects(defect);
    let runtime = runtime.with_journal(scenario.may_redeliver());
    Lab::new(scenario).seeds(200).run(move || runtime.clone())
}

fn iter_cases() -> impl Iterator<Item = (Defect, &'static str)> {
    PLANS.iter().flat_map(|(names, yaml)| names.split(' ').map(|name| (name.parse().unwrap(), *yaml)))
}

#[test]
fn every_defect_has_two_plans() {
    for defect in Defect::ALL {
        assert_eq!(iter_cases().filter(|(case_defect, _)| *case_defect == defect).count(), 2, "{defect}");
    }
}

#[test]
fn each_defect_is_caught_by_its_check_within_200_seeds() {
    let mut false_negatives = String::new();
    for (defect, yaml) in iter_cases() {
        let report = explore_plan(yaml, Some(defect));
        if !report.findings.iter().any(|finding| finding.check() == defect.check_id()) {
            false_negatives += &format!("{defect} is not detected on\n{yaml}\n{report}\n");
        }
    }
    assert!(false_negatives.is_empty(), "{false_negatives}");
}

#[test]
fn runtime_without_defects_passes() {
    let mut false_positives = String::new();
    for (_, yaml) in PLANS {
        let report = explore_plan(yaml, None);
        if report.verdict() != Verdict::Pass {
            false_positives += &format!("{yaml}\n{report}\n");
        }
    }
    assert!(false_positives.is_empty(), "{false_positives}");
}
