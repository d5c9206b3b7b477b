import pytest

from rankcast_core.schema.secrets import mask, mask_arguments

HEX = "0123456789abcdef0123456789abcdef01234567"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("train.py --api-key abc --lr 0.1", "train.py --api-key *** --lr 0.1"),
        ("--token=abc --hf_token abc --hfToken abc", "--token=*** --hf_token *** --hfToken ***"),
        ("db.password=a&b,c next", "db.password=*** next"),
        ("--password 'two words' next", "--password '***' next"),
        ("{'client_secret': 'abc', 'n': 1}", "{'client_secret': '***', 'n': 1}"),
        ("AWS_SECRET_ACCESS_KEY=abc/def", "AWS_SECRET_ACCESS_KEY=***"),
        ("--key 9f8e7d6c5b4a3210", "--key ***"),
        ("--set=password=abc", "--set=password=***"),
        ("--sort-key=password=abc", "--sort-key=password=***"),
        ("postgres://me:p@ss@db.example/x", "postgres://***@db.example/x"),
        (
            "https://a.example/f?v=1&X-Amz-Signature=ab&key=c&n=2",
            "https://a.example/f?v=1&X-Amz-Signature=***&key=***&n=2",
        ),
        ("to https://hooks.slack.com/services/T0/B0/abc failed", "to https://hooks.slack.com/*** failed"),
        ("https://discord.com/api/webhooks/1/abc", "https://discord.com/api/webhooks/***"),
        ("--webhook-url https://a.example/abc", "--webhook-url ***"),
        ("Authorization: Bearer abc.def.ghi", "Authorization: Bearer ***"),
        ("Authorization: Basic YTpi", "Authorization: Basic ***"),
        (f"login {HEX} hf_{'a' * 30} sk-{'a' * 30}", "login *** *** ***"),
    ],
)
def test_secrets_are_masked(text, masked):
    assert mask(text) == masked == mask(masked)


@pytest.mark.parametrize(
    "text",
    [
        "--max-tokens 512 --tokenizer gpt2 --eos-token </s> --pad_token=[PAD] --author me",
        "--metric-key val/loss --input_key image key=train/loss --use-auth-token --lr 0.1",
        f"--revision {HEX} git_commit={HEX}",
        "KeyError: 'image'",
        "Unexpected token: end; the password is wrong; the bearer of bad news",
        "https://a.example/data?split=train user@host",
    ],
)
def test_other_text_stays(text):
    assert mask(text) == text
    assert mask_arguments(text.split()) == text.split()


def test_a_whole_argument_is_masked_whatever_it_holds():
    given = ["--password", "it's a b", "--token=a 'b", "+db.secret=a b", "--api-key", "-x", HEX, "--c", "x; token=abc"]
    masked = ["--password", "***", "--token=***", "+db.secret=***", "--api-key", "***", "***", "--c", "x; token=***"]
    assert mask_arguments(given) == masked
