//! Internal to `ledger`, with no stable interface: the ledger on disk.
