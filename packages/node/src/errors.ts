import type { Report } from "./reports";

/** An operation or a dataset failed. `report` is what lake printed, which covers the datasets that did not. */
export class LakeError extends Error {
  override name = "LakeError";
  readonly report: Report;

  constructor(message: string, report: Report = { error: message }) {
    super(message);
    this.report = report;
  }
}

/** A value or the configuration is wrong. Nothing was changed. */
export class UsageError extends LakeError {
  override name = "UsageError";
}

/** Nothing was changed. `report` says what would be, and `yes: true` agrees to it. */
export class NeedsConfirmation extends LakeError {
  override name = "NeedsConfirmation";
}
