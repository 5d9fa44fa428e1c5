//! Parsing selectors, and evaluating them for a message that they select.

use std::hint::black_box;

use belfry_message::Value;
use belfry_selector::Selector;
use criterion::Criterion;

const SELECTORS: [(&str, &str); 4] = [
    ("equality", "region = 'north'"),
    ("in", "region IN ('east', 'south', 'west', 'centre', 'north')"),
    ("like", "item LIKE 'ITEM-%-_2'"),
    ("compound", "region <> 'south' AND quantity * 2 BETWEEN 10 AND 100 AND (note IS NULL OR quantity > 50)"),
];

fn field(name: &str) -> Option<Value> {
    match name {
        "region" => Some("north".into()),
        "item" => Some("ITEM-40913-B2".into()),
        "quantity" => Some(Value::I32(12)),
        _ => None,
    }
}

pub(crate) fn selectors(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("selector");
    for (name, source) in SELECTORS {
        let parse = || Selector::parse(black_box(source)).unwrap().unwrap();
        group.bench_function(format!("parse {name}"), |bencher| bencher.iter(parse));
        let selector = parse();
        group.bench_function(format!("match {name}"), |bencher| {
            bencher.iter(|| assert!(black_box(&selector).matches(field, false)));
        });
    }
}
