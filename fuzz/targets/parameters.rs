//! A parameter's value, as text and as binary. What is read must be written as something that reads the same.

#![no_main]

use std::sync::LazyLock;

use cubegate_engine::value::{FormatSettings, Type, Value, ZoneRules};

static FORMATS: LazyLock<[FormatSettings; 2]> = LazyLock::new(|| {
    [
        FormatSettings::default(),
        FormatSettings::default().with_zone_rules(ZoneRules::load("Australia/Lord_Howe").unwrap()),
    ]
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for ty in Type::BUILT_IN {
        for format in FORMATS.iter() {
            let as_text = str::from_utf8(bytes).ok().and_then(|text| Value::parse(ty, text, format));
            as_text
                .into_iter()
                .chain(Value::from_binary(ty, bytes))
                .for_each(|value| write_and_read(&value, ty, format));
        }
    }
});

fn write_and_read(value: &Value, ty: Type, format: &FormatSettings) {
    let (mut binary, mut text) = (Vec::new(), Vec::new());
    value.write_binary(ty, &mut binary);
    let from_text =
        format.write_text(value, ty, &mut text).and_then(|()| Value::parse(ty, str::from_utf8(&text).unwrap(), format));
    let from_binary = Value::from_binary(ty, &binary).expect("our own binary form is read");
    for read in from_text.into_iter().chain([from_binary]) {
        assert_eq!(read.compare(value), Some(std::cmp::Ordering::Equal), "{ty:?}: {value:?} became {read:?}");
    }
    value.to_portable_text(ty);
}
