//! Internal to `ledger`, with no stable interface: the types of runs, readouts, reports and policies.
