"""Every misnamed argument of one call is reported at once."""


def test_two_foreign_names_get_two_pointers(run):
    spec = '{prior: {x: "normal(mu=0, std=2)"}, likelihood: {y: "normal(x, sd=1)"}, observation: {y: 1}}'
    message = run("map", spec)["message"]
    assert "Did you mean `mean`?" in message
    assert "Did you mean `sd`?" in message
