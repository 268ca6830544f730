// clang refuses to initialise an array whose size is not constant.
int last_of(int size) {
  int values[size] = {1, 2, 3};
  return values[size - 1];
}
