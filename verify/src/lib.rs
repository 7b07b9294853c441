//! Internal to `ledger`, with no stable interface: the comparison of two runs.
