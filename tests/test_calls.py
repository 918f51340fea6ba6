import io

from benchmarks import calls
from sb3_cameo import CAMEO


def test_the_timed_set_has_the_size_asked_for_and_survives_saving():
    model = calls.fill(calls.trained(calls.GRID_ENV), 300)
    model.save(saved := io.BytesIO())
    vectors = [policy.parameters_to_vector().tobytes() for policy in CAMEO.load(saved).sample_policies()]
    assert len(set(vectors)) == 300
    assert vectors[:5] == [policy.parameters_to_vector().tobytes() for policy in model.sample_policies(5)]
