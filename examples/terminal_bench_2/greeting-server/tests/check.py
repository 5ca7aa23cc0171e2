from http.client import HTTPConnection

for name in ("Ada", "Zebra"):
    connection = HTTPConnection("127.0.0.1", 8080, timeout=30)
    connection.request("GET", f"/hello/{name}")
    assert connection.getresponse().read().decode().strip() == f"Hello, {name}!"
