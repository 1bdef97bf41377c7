"""bellperson and SupraSeal, as Lotus, Curio and damocles run them. See docs/bellperson.md."""
