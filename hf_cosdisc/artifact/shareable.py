"""Saving and pushing, for whatever is a fit on a model."""

from pathlib import Path
from typing import TYPE_CHECKING

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.loading import Token

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo


class Shareable:
    backbone: Backbone
    fit: Fit

    def save_pretrained(
        self, folder: str | Path, *, include_weights: bool = False, overwrite: bool = False
    ) -> Path:
        """Save the fit, its frequency tables and its card.

        Args:
            folder: Where to save. Other fits and files there are left alone.
            include_weights: Bundle the base model. One that exists only in memory, or came in a
                bundle, is always bundled.
            overwrite: Replace a fit of this level and method even if it is another model's.

        Returns:
            The fit's own folder, `folder`/cosdisc/<level>-<method>.

        Example:
            >>> model.save_pretrained("my-fit")
        """
        from hf_cosdisc.artifact.saving import save

        return save(self._fit_to_share(), self.backbone, Path(folder), include_weights, overwrite)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        token: Token = None,
        revision: str | None = None,
        create_pr: bool = False,
        commit_message: str | None = None,
        include_weights: bool = False,
        base_model: str | None = None,
        license: str | None = None,
    ) -> "CommitInfo":
        """Publish the fit, its frequency tables and its card in one commit, and log the files.

        Args:
            repo_id, token, revision, create_pr, commit_message: As elsewhere on the Hub.
            private: By default, a new repository is private if a table is counted from a corpus.
            include_weights, base_model: The fit of a local model needs one of these: its weights
                go along, or it names its Hub id.
            license: The Hub's id of a licence. By default, that of the training data.

        Returns:
            The commit, with its URL.

        Example:
            >>> model.push_to_hub("me/my-fit")
        """
        from hf_cosdisc.artifact.pushing import Push, push

        to = Push(repo_id, private, token, revision, create_pr, commit_message)
        bundled = self.backbone if include_weights else None
        return push(self._fit_to_share(), bundled, base_model, license, to)

    def _fit_to_share(self) -> Fit:
        """The fit, without its model's name if loading that name would give another model."""
        record, backbone = self.fit.base_model, self.backbone
        is_this_model = record.name == backbone.source.name and record.fingerprint.matches(
            backbone.fingerprint
        )
        return self.fit.named("") if is_this_model and not backbone.is_stored else self.fit
