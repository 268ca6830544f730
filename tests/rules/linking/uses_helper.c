int helper(void);

int uses_helper(void) { return helper(); }
