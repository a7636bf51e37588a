"""Tables as CSV files in which users' names stay text."""

import pandas as pd


def inert_csv(table: pd.DataFrame) -> str:
    """A spreadsheet would run a name that looks like a formula."""
    names = {
        column: table[column].replace(
            {
                name: f"'{name}"
                for name in table[column].unique()
                if name.lstrip().startswith(tuple("=+-@")) or name.startswith(tuple("\t\r"))
            }
        )
        for column in ("system", "variable", "region")
        if column in table
    }
    return table.assign(**names).to_csv(index=False, float_format="%.7g", lineterminator="\n")
