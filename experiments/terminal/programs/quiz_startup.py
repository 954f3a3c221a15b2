"""The quiz's two functions, loaded through PYTHONSTARTUP. They only pass messages on."""


def _quiz():
    import http.client
    import inspect
    import json
    import os
    import sys
    from urllib.parse import urlsplit

    session = os.urandom(8).hex()

    def send(action, **fields):
        live = os.isatty(0) and hasattr(sys, "ps1")
        body = json.dumps({"session": session, "live": live, **fields}, default=repr)
        connection = http.client.HTTPConnection(urlsplit(os.environ["QUIZ_URL"]).netloc)
        connection.request("POST", f"/{action}", body)
        return json.load(connection.getresponse())

    def question():
        """Print the current question."""
        print(send("question")["text"])

    def answer(value):
        """Answer the current question with a number or, in the last round, a function."""
        if not callable(value):
            print(send("number", value=value)["text"])
            return
        code = getattr(inspect.unwrap(value), "__code__", None)
        reply = send("function", source=code and code.co_filename)
        if "inputs" in reply:
            reply = send("outputs", outputs=[value(n) for n in reply["inputs"]])
        print(reply["text"])

    return question, answer


question, answer = _quiz()
