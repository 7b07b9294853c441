//! The committed JSON Schemas must equal what the types generate. `UPDATE_SCHEMAS=1` rewrites them.

use std::path::Path;

use ledger_schemas::{BisectReport, GateReport, GroupReport, Policy, Report, Sequence, StoredRun};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, schema_for};

fn written<T: JsonSchema>() -> Schema {
    SchemaSettings::default()
        .for_serialize()
        .into_generator()
        .into_root_schema_for::<T>()
}

#[test]
fn every_schema_is_current() {
    let schemas = [
        ("run", schema_for!(StoredRun)),
        ("readout", schema_for!(Sequence)),
        ("policy", schema_for!(Policy)),
        ("report", written::<Report>()),
        ("bisect-report", written::<BisectReport>()),
        ("gate-report", written::<GateReport>()),
        ("group-report", written::<GroupReport>()),
    ];
    for (name, schema) in schemas {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("{name}.schema.json"));
        let generated = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        let committed = std::fs::read_to_string(&path).unwrap_or_default();
        assert!(
            committed == generated,
            "{} is stale: run this test with UPDATE_SCHEMAS=1",
            path.display()
        );
    }
}
