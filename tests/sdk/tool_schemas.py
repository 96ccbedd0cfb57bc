"""LangChain's memoised tool schema is built once, and again after the application edits a field."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "process/probes/python"))

from langchain_core.utils.pydantic import _create_subset_model
from pydantic import BaseModel, Field
from stormlab._schema_cache import memoize_tool_schemas


class Payment(BaseModel):
    invoice: str = Field(description="For Ann")
    amount: int


def build_schema_model(description="Pay an invoice."):
    return _create_subset_model("pay", Payment, ["invoice"], fn_description=description)


expected = build_schema_model().model_json_schema()
memoize_tool_schemas()
assert build_schema_model() is build_schema_model()
assert build_schema_model().model_json_schema() == expected
assert build_schema_model("Pay later.").model_json_schema()["description"] == "Pay later."
Payment.model_fields["invoice"].description = "For Bob"
assert build_schema_model().model_json_schema()["properties"]["invoice"]["description"] == "For Bob"
