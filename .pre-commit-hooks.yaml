- id: ledger-check
  name: ledger check
  description: Refuse a commit whose ledger has an altered record or a missing blob. Needs `ledger` on PATH.
  entry: ledger check
  language: system
  pass_filenames: false
  # A deleted file is not among the staged files, so a filter on names would miss it.
  always_run: true
