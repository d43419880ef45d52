"""Messages, the ledger, and the surface that the two give.

- A **session** stores each message once. Its **seq** is its number in the session, in order of arrival.
- A **branch** is one line through those messages. A retry, a rewind, a fork or a sub-agent starts a new one.
- A **slot** is a place in a branch, named by the seq of the first message that stood there. When the client edits a
  message, the new version gets a new seq and keeps the slot, so whatever refers to slots survives the edit.
- A **thread** is the client's own id for a conversation, or "" if it gives none.
- A branch's **ledger** lists what we changed, such as folds. Its **surface** is the result, which the model is sent.
- A **hidden round** is a call to our context tools with its result. The model sees it, and the client does not.

`placement.py` says which branch a request belongs to, and `scope.py` what that branch's model may read.
"""
