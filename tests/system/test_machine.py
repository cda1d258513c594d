from ppo.system.machine import usable_memory


def test_a_containers_memory_limit_counts(tmp_path):
    (tmp_path / "sys/fs/cgroup").mkdir(parents=True)
    (tmp_path / "sys/fs/cgroup/memory.max").write_text("1000\n")
    assert usable_memory(tmp_path) == 1000
