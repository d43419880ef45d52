from sessions.engine.index.part_texts import BATCH, LONGEST_OUTPUT, Extract, Extracts

__all__ = ["BATCH", "LONGEST_OUTPUT", "Extract", "Extracts"]
