import pytest

from ksi.text.redaction import register_settings, scrub, scrub_data, without_credentials

# Joined here, so that no scanner takes this file for a leak.
TAIL = "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8aC0eF2hJ4"
KEY_BODY = f"MIIE{TAIL}\n{TAIL[::-1]}\nAb=="


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("remote: {} was refused.", f"ghp_{TAIL}"),
        ("x={}.", "ghp_" + "a" * 40),
        ("{}", f"github_pat_11{TAIL}_{TAIL}"),
        ("id {} in", "AKIA" + "IOSFODNN7EXAMPLE"),
        ("aws_secret_access_key = {}", f"{TAIL}/K7+"),
        ('"a\\n{}"', f"sk-ant-api03-{TAIL}"),
        ("({})", f"sk-proj-{TAIL}"),
        ("{}", "sk-ant-api03-dummy-key-for-a-test"),
        ("{}", f"hf_{TAIL[:34]}"),
        ("?key={}&a=1", f"AIza{TAIL[:35]}"),
        ("{}", "xoxb-" + f"123456789012-1234567890123-{TAIL[:24]}"),
        ("{}", "sk_live_" + TAIL),
        ("{}", f"glpat-{TAIL[:20]}"),
        ("jwt {} ends", f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.{TAIL}"),
        ("postgres://app:{}@db/main", "s3cr@t"),
        ("redis://:{}@cache", "hunter2"),
        ("-H 'Authorization: Bearer {}'", "abc123.def456"),
        ("Authorization: Basic {}", "dXNlcjpodW50ZXIy"),
        ("./.env:DB_PASSWORD={}\nPORT=1", "correct-horse"),
        ("export DB_PASS='{}'", "swordfish"),
        ('{{"password": "{}"}}', "swordfish"),
        ('{{\\"api_key\\": \\"{}\\"}}', "a1b2c3d4e5"),
        ("  password: {}", "hunter2"),
        ("DB_PASSWORD: {}", "correct-horse-battery"),
        ("db_password={}", "correcthorsebattery"),
        ("DB_PASSWORD={}; make", "a;b&c,d123"),
        ("password: str = b'{}'", "swordfish"),
        ("Server=x;Pwd={};", "abc12345"),
        ("STRIPE_KEY={}", TAIL),
        ("<password>{}</password>", "swordfish"),
        ("curl -s -u admin:{} http://x", "swordfish"),
        ("mysql -u root -p{} shop", "swordfish"),
        ("mysql --password {} db", "hunter2-xyz"),
        ("The password is {}.", "hunter2-xyz"),
        ("a secret password={}", "hunter2"),
        ("-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----", KEY_BODY),
        ("-----BEGIN PRIVATE KEY-----\\n{}", KEY_BODY.replace("\n", "\\n")),
    ],
)
def test_a_secret_is_removed_and_its_surroundings_stay(text, secret):
    scrubbed = scrub(text.format(secret))
    assert scrubbed == text.format("[secret]") == scrub(scrubbed)


@pytest.mark.parametrize(
    "text",
    [
        "sort_key=created_at_2024_desc, cache_key: userProfile2024Desc, token=next_page_2",
        "PARTITION_KEY='tenant-2024-eu-west'",
        "token = lexer.next_token()",
        "def login(user: str, password: str) -> Token:",
        "connect(password=user_password, sort_key=column_1); PWD=/workspace",
        'password = os.environ["DB_PASSWORD"]',
        "PASSWORD=$DB_PASSWORD API_KEY=<your-key> max_tokens=100000",
        'token = "identifier"; secret = self.secret2',
        "The password is required, and the token is base64-encoded.",
        "commit 63c9ab8f0e1d2c3b4a5968778695a4b3c2d1e0f1 of task-0123456789abcdef01234567",
        "123e4567-e89b-12d3-a456-426614174000 at 8.8.8.8",
        "https://example.com:8080/a@b and postgres://app:${PASSWORD}@db",
        "Files that start with -----BEGIN PRIVATE KEY----- are skipped",
        "sk-learn-is-not-the-name-of-the-package",
    ],
)
def test_ordinary_code_and_answers_stay(text):
    assert scrub(text) == text


def test_a_secret_that_one_step_names_is_removed_from_the_others():
    steps = [{"printed": "DB_PASSWORD=tr0ub4dor3"}, {"action": "psql -W tr0ub4dor3", "code": 1}]
    assert scrub_data(steps) == [
        {"printed": "DB_PASSWORD=[secret]"},
        {"action": "psql -W [secret]", "code": 1},
    ]


def test_the_runs_own_keys_are_removed_but_not_placeholders():
    url = "https://me:pa55-w0rd@host/v1?api-version=2&api-key=k3y-of-url"
    register_settings({"A_API_KEY": "eleven-ch4r", "B_API_KEY": "not-needed", "C_BASE_URL": url})
    text = "eleven-ch4r not-needed pa55-w0rd k3y-of-url"
    assert scrub(text) == "[secret] not-needed [secret] [secret]"
    assert scrub("bad key abc, not abcd", also=["abc"]) == "bad key [secret], not abcd"
    assert without_credentials(url) == "https://host/v1?api-version=2"
