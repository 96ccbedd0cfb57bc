"""An application that sends the requests it is given, and continues if one is rejected."""

import contextlib
import json
import os
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

path, *bodies = sys.argv[1:]
reply = {"id": ""}
with contextlib.suppress(HTTPError):
    for body in bodies:
        data = body.replace("PREVIOUS", reply["id"]).encode()
        reply = json.load(
            urlopen(Request(os.environ["OPENAI_BASE_URL"] + path, data, {"content-type": "application/json"}))
        )
