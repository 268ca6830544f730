{
  global: fatwood_*;
  local: *;
};
