"""The node's storage service: who may call, what is taken, and when a sender is told to come back later."""

import ipaddress
import logging
import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from pydicom.uid import DeflatedExplicitVRLittleEndian
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, Association, build_context, evt
from pynetdicom.dsutils import encode_file_meta
from pynetdicom.events import Event
from pynetdicom.pdu import A_RELEASE_RQ
from pynetdicom.service_class import StorageServiceClass, VerificationServiceClass
from pynetdicom.sop_class import uid_to_service_class

from monai_dbt.apps.node.folder import NodeFolder
from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import fingerprint
from monai_dbt.io.dicom.kinds import Kind
from monai_dbt.io.dicom.source import Item, identifying_header
from monai_dbt.io.source import MAX_BYTES

logger = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_VERIFICATION = "1.2.840.10008.1.1"
_SYNTAXES = set(ALL_TRANSFER_SYNTAXES) - {DeflatedExplicitVRLittleEndian}


@dataclass(frozen=True)
class Limits:
    """What a node refuses. A sender that is refused keeps its volume, and can send it again.

    Args:
        object_gb: the size of one object, in units of 2**30 bytes. An object is held in memory while it arrives.
        queue: the number of volumes that may wait for the model.
        free_gb: the disk space that must stay free.
        senders: the number of connections at one time.

    Examples:
        >>> Limits(queue=50).queue
        50
    """

    object_gb: float = MAX_BYTES / 2**30
    queue: int = 1000
    free_gb: float = 1.0
    senders: int = 8

    def __post_init__(self) -> None:
        if not (self.object_gb > 0 and self.queue > 0 and self.senders > 0 and self.free_gb >= 0):
            raise InputError("A node's limits must be above 0; only the free disk space may be 0.")

    def __str__(self) -> str:
        return (
            f"{self.object_gb:g} GiB an object, {self.queue:,} waiting volumes, {self.free_gb:g} GiB of disk left "
            f"free, {self.senders} senders at once"
        )


@dataclass
class _Transfer:
    """What one association has brought: the bytes of the present object, and the series that got slices."""

    size: int = 0
    series: set[str] = field(default_factory=set)


class Receiver:
    """Stores each volume in the folder before acknowledging it, and then sets ``arrived``."""

    def __init__(
        self, folder: NodeFolder, title: str, callers: Sequence[str], limits: Limits, arrived: threading.Event
    ) -> None:
        self._folder, self._limits, self._arrived = folder, limits, arrived
        self._transfers: WeakKeyDictionary[Association, _Transfer] = WeakKeyDictionary()
        self._entity = AE(title)
        self._entity.add_supported_context(_VERIFICATION)
        self._entity.require_called_aet, self._entity.require_calling_aet = True, list(callers)
        self._entity.maximum_associations, self._entity.maximum_pdu_size = limits.senders, 2**20

    def listen(self, host: str, port: int) -> int:
        """Start to answer, and return the port."""
        handlers = [
            (evt.EVT_REQUESTED, _follow_the_senders_order),
            (evt.EVT_REJECTED, _log_rejection),
            (evt.EVT_PDU_RECV, self._watch),
            (evt.EVT_C_STORE, self._store),
        ]
        try:
            server = self._entity.start_server((host, port), block=False, evt_handlers=handlers)  # type: ignore[arg-type]
        except (OSError, OverflowError) as error:
            raise InputError(f"Cannot listen on {host}, port {port}: {error}. Choose another port or host.") from error
        assert server is not None
        return int(server.server_address[1])

    def stop(self) -> None:
        """Close the port, and break off what is under way."""
        self._entity.shutdown()

    def _watch(self, event: Event) -> None:
        """Sees each piece of a transfer, before pynetdicom adds it to the object in memory."""
        transfer = self._transfers.setdefault(event.assoc, _Transfer())
        if isinstance(event.pdu, A_RELEASE_RQ):
            self._folder.finish_series(transfer.series)
        before, transfer.size = transfer.size, transfer.size + len(event.pdu)
        if before <= self._limits.object_gb * 2**30 < transfer.size:
            logger.warning(f"Refused an object from {_caller(event)}: it is over {self._limits.object_gb:g} GiB.")
            event.assoc.abort()

    def _store(self, event: Event) -> int:
        transfer, content = self._transfers[event.assoc], event.request.DataSet.getbuffer()  # type: ignore[union-attr]
        too_large, transfer.size = transfer.size > self._limits.object_gb * 2**30, 0
        try:
            if too_large:
                return OUT_OF_RESOURCES
            if shutil.disk_usage(self._folder.path).free - len(content) < self._limits.free_gb * 2**30:
                return _refused(event, f"less than {self._limits.free_gb:g} GiB of disk would be free")
            received = self._folder.receive([bytes(128), b"DICM", encode_file_meta(event.file_meta), content])
            try:
                return self._take(event, received, transfer)
            finally:
                received.unlink(missing_ok=True)
        except InputError:  # The message may quote the header.
            return _refused(event, "its header is damaged", CANNOT_UNDERSTAND)
        except OSError as error:
            return _refused(event, f"it cannot be stored ({error.strerror})")
        finally:
            content.release()

    def _take(self, event: Event, received: Path, transfer: _Transfer) -> int:
        with reading(received):
            item = Item.of(header := identifying_header(received))
            study, instance = header.text("StudyInstanceUID"), event.file_meta.MediaStorageSOPInstanceUID
        if item.kind not in (Kind.VOLUME, Kind.SLICE):
            logger.info(f"Left an object from {_caller(event)}: it is {item.description}.")
            return SUCCESS
        sliced = item.kind is Kind.SLICE
        name = (
            f"dbt-{fingerprint([study, item.series if sliced else [header.text('SeriesInstanceUID'), instance]])[:12]}"
        )
        if self._folder.waiting >= self._limits.queue and not self._folder.image(name).exists():
            return _refused(event, f"{self._folder.waiting:,} volumes are waiting already")
        new = self._folder.store(received, name, fingerprint(item.instance or instance) if sliced else None)
        if name not in transfer.series:
            logger.info(f"{name}: received from {_caller(event)}{'' if new else ' again; it is already done'}.")
        transfer.series |= {name} if sliced else set()
        self._arrived.set()
        return SUCCESS


def is_loopback(host: str) -> bool:
    """Whether only programs on this machine can reach the address."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _follow_the_senders_order(event: Event) -> None:
    """Accept every kind of storage, in the first encoding that the sender offers, so that it need not convert."""
    offered: dict[str, list[str]] = {}
    for context in event.assoc.requestor.requested_contexts:
        kind = str(context.abstract_syntax)
        if issubclass(uid_to_service_class(kind), StorageServiceClass | VerificationServiceClass):
            offered.setdefault(kind, []).extend(each for each in context.transfer_syntax if each in _SYNTAXES)
    event.assoc.acceptor.supported_contexts = [build_context(kind, each) for kind, each in offered.items() if each]


def _log_rejection(event: Event) -> None:
    answer = event.assoc.acceptor.primitive
    logger.warning(f"Turned {_caller(event)} away: {answer.reason_str if answer else 'no reason is known'}.")


def _refused(event: Event, why: str, status: int = OUT_OF_RESOURCES) -> int:
    logger.warning(f"Refused an object from {_caller(event)}: {why}.")
    return status


def _caller(event: Event) -> str:
    return repr(event.assoc.requestor.ae_title)
