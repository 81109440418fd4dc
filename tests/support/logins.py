"""A Kafka login that may do only what a test grants it."""

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from driftrec.kafka.cluster import Cluster
from driftrec.settings import make_settings
from infra.services.commands import eventually


def login_options(kafka, username, password=None):
    return {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": username,
        "sasl.password": password or kafka.sasl_password,
    }


def as_environment(options):
    return {f"DRIFTREC_KAFKA__{name.replace('.', '__').upper()}": v for name, v in options.items()}


class RestrictedLogin:
    """The broker's restricted user, whose permissions end with the `with` block."""

    def __init__(self, kafka):
        options = login_options(kafka, kafka.restricted_username)
        self.address = kafka.sasl_address
        self.environment = as_environment(options)
        self.cluster = Cluster(self.address, make_settings({"kafka": options}).kafka)
        self._admin = Cluster(kafka.address).client(AdminClient, {}, {})
        self._principal = f"User:{kafka.restricted_username}"
        self._granted = []

    def grant(self, operation, prefix, pattern="PREFIXED"):
        """Allow "READ" or "WRITE" on the topics whose names begin so, or are "LITERAL"ly so."""
        binding = AclBinding(
            ResourceType.TOPIC,
            prefix,
            ResourcePatternType[pattern],
            self._principal,
            "*",
            AclOperation[operation],
            AclPermissionType.ALLOW,
        )
        self._admin.create_acls([binding])[binding].result()
        self._granted.append(binding)
        self._await(len(self._granted))

    def _await(self, count):
        """The broker learns of a change a little after the controller."""
        eventually(lambda: len(self._admin.describe_acls(self._all).result()) == count)

    @property
    def _all(self):
        return AclBindingFilter(
            ResourceType.ANY,
            None,
            ResourcePatternType.ANY,
            self._principal,
            None,
            AclOperation.ANY,
            AclPermissionType.ANY,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for deletion in self._admin.delete_acls([self._all]).values():
            deletion.result()
        self._await(0)
