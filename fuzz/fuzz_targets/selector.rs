//! A selector. What follows a NUL is the value of every property that has no other.
#![no_main]

use belfry_message::Value;
use belfry_selector::Selector;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (source, text) = input.split_once('\0').unwrap_or((input, "text"));
    let Ok(Some(selector)) = Selector::parse(source) else { return };
    // Brackets may take a selector past the limit on depth.
    let [negated, twice_negated] =
        ["NOT", "NOT NOT"].map(|not| Selector::parse(&format!("{not} ({source})")));
    for text_is_untyped in [false, true] {
        let matches = |selector: &Selector| selector.matches(|name| property(name, text), text_is_untyped);
        let is_selected = matches(&selector);
        if let Ok(Some(negated)) = &negated {
            assert!(!(is_selected && matches(negated)), "a condition and its opposite both hold");
        }
        if let Ok(Some(twice_negated)) = &twice_negated {
            assert_eq!(matches(twice_negated), is_selected);
        }
    }
});

fn property(name: &str, text: &str) -> Option<Value> {
    Some(match name {
        "absent" => return None,
        "b" => Value::Bool(true),
        "f" => Value::F32(0.1),
        "i" => Value::I32(-1),
        "l" => Value::List(Vec::new()),
        "max" => Value::U64(u64::MAX),
        "min" => Value::I64(i64::MIN),
        "nan" => Value::F64(f64::NAN),
        "z" => Value::U8(0),
        _ => text.into(),
    })
}
