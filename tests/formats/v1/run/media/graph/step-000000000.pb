

Linear/LinearLinear"