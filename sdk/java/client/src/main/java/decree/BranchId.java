package decree;

/**
 * A branch's id, of checked parts only.
 *
 * @param literal as it stands in a statement
 * @param number as it stands in a vote
 */
record BranchId(String literal, String number) { }
