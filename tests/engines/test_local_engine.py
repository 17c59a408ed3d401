from tests.support.contract import EngineContract


class TestContract(EngineContract):
    pass
