-- Every database of the saved server `main`, but for two.
EXEC jobs.sp_add_target_group 'Shops';

EXEC jobs.sp_add_target_group_member
    @target_group_name = N'Shops',
    @target_type = N'SqlServer',
    @refresh_credential_name = N'lister', -- Needed to list a server.
    @server_name = N'main';
GO

EXECUTE [jobs].[sp_add_target_group_member] N'Shops', N'Exclude', N'SqlDatabase', NULL, N'main', N'shop_demo'
EXEC [jobs].sp_add_target_group_member @target_group_name = N'Shops', @membership_type = N'Exclude',
    @target_type = N'SqlDatabase', @server_name = N'main', /* It takes the output. */ @database_name = N'reports'
GO

SELECT * FROM jobs.target_groups WHERE target_group_name = 'Shops';
SELECT membership_type, target_type, database_name FROM [jobs].target_group_members WHERE target_group_name = N'shops';

IF (SELECT COUNT(*) FROM jobs.target_group_members WHERE membership_type = 'Exclude') <> 2
    THROW 50001, 'Two databases should be excluded.', 1;
GO
