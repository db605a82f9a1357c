  - id: receipt-first
    summary: Open a receipt with `awm context` before you edit.
  - id: stay-in-scope
    summary: Change only what is in the receipt's scope.
    content: When the work needs another path, declare it first with `awm work --discovered-path`.
  - id: verify-last
    summary: Run `awm verify` after your last edit, and never weaken a check to pass it.
    tags: [test]
  - id: done-decides
    summary: Call the work finished only when a strict `awm done` has accepted it.
  - id: keep-a-plan
    summary: Keep work of several steps in `awm work`, so that another session can take it over.
    enforcement: soft
